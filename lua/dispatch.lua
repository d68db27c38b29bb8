-- Runs the operations that thin.lua left. Each lock is loaded and saved once, and fails by itself.
-- A failed operation's result is 'error <text>'.

local locks, failures = {}, nil

local function serve(key, op, verb, parameters, at)
  local lock = locks[key] or load(key)
  locks[key] = lock
  if not lock.foreign then
    replies[op] = verbs[verb](lock, ARGV[at], parameters, ARGV[at + 1])
  else
    replies[op] = (verb == 'acquire' or verb == 'inspect') and 'foreign ' .. lock.foreign or 'gone'
  end
end

local function commit(key)
  local lock = locks[key]
  if lock.changed then save(lock) end
  for i = 1, lock.notices and #lock.notices or 0 do
    -- pcall, because a user without channel rights must still be able to release.
    redis.pcall('PUBLISH', 'reentrant:' .. match(lock.notices[i], '^[^.]*'), lock.notices[i])
  end
end

local function attempt(step, key, ...)
  if failures and failures[key] then return end
  local ok, failure = pcall(step, key, ...)
  if not ok then
    failures = failures or {}
    failures[key] = type(failure) == 'table' and failure.err or tostring(failure)
  end
end

for _, op in ipairs(leftovers) do attempt(serve, KEYS[op[1]], unpack(op)) end
for key in pairs(locks) do attempt(commit, key) end

for i = 1, failures and #leftovers or 0 do
  local op = leftovers[i][1]
  local failure = failures[KEYS[op]]
  -- As the call's own error, this makes go-redis give up its connection to a former primary.
  if failure and failure:find('READONLY') then return redis.error_reply('READONLY the server is a replica') end
  replies[op] = failure and 'error ' .. failure or replies[op]
end
return replies
