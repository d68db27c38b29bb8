-- Runs the operations that compact.lua left. Each lock is loaded and saved once, and fails by itself.
-- A failed operation's result is 'error <text>'. One that there is no time for gets 'again'.

local locks, failures = {}, {}

local function serve(key, op, verb, parameters, at)
  local lock = locks[key]
  if not lock then
    lock = load(key)
    if LEDGER and lock.holders == 0 and not lock.foreign then addStandIns(lock) end
    locks[key] = lock
  end
  if not lock.foreign then
    replies[op] = verbs[verb](lock, ARGV[at], parameters, ARGV[at + 1], verb)
  else
    replies[op] = (verb == 'acquire' or verb == 'inspect') and 'foreign ' .. lock.foreign or 'gone'
  end
end

local function commit(key)
  local lock = locks[key]
  if lock.changed then save(lock) end
  if LEDGER and (lock.changed or lock.checked) then updateLedger(lock) end
  for i = 1, lock.notices and #lock.notices or 0 do
    -- pcall, because a user without channel rights must still be able to release.
    redis.pcall('PUBLISH', CHANNEL_PREFIX .. lock.notices[i]:match('^[^.]*'), lock.notices[i])
  end
end

local function attempt(step, key, ...)
  if failures[key] then return end
  local ok, failure = pcall(step, key, ...)
  if not ok then
    failures[key] = (type(failure) == 'table' and failure.err or tostring(failure)):gsub('\n', ' ')
  end
end

local allowance = 96 -- about 1.5 ms: an operation costs 1, and a lock 2 more
for i = 1, #leftovers, 3 do
  local op, run = leftovers[i], leftovers[i + 1]
  local key = KEYS[op]
  if allowance > 0 then
    allowance = allowance - (locks[key] and 1 or 3)
    attempt(serve, key, op, ARGV[run], ARGV[run + 2], leftovers[i + 2])
  else
    replies[op] = 'again'
  end
end
for key in pairs(locks) do attempt(commit, key) end

for i = 1, next(failures) and #leftovers or 0, 3 do
  local op = leftovers[i]
  local failure = failures[KEYS[op]]
  -- As the call's own error, this makes go-redis give up its connection to a former primary.
  if failure and failure:find('READONLY') then return redis.error_reply('READONLY the server is a replica') end
  replies[op] = failure and 'error ' .. failure or replies[op]
end
return table.concat(replies, '\n')
