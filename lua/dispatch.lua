-- Runs the remaining operations. Each lock is loaded and saved once, and fails by itself.
-- A failed operation's result is 'error <text>'.

local keys, queued = {}, {}

eachRun(function(verb, parameters, first, last, at, width)
  for op = first, last do
    if not replies[op] then
      local key = KEYS[op]
      if not queued[key] then keys[#keys + 1], queued[key] = key, {} end
      local ops = queued[key]
      ops[#ops + 1] = { index = op, verb = verb, parameters = parameters, at = at }
    end
    at = at + width
  end
end)

local function serve(key, ops)
  local lock = load(key)
  for _, op in ipairs(ops) do
    if not lock.foreign then
      replies[op.index] = verbs[op.verb](lock, ARGV[op.at], op.parameters, ARGV[op.at + 1])
    elseif op.verb == 'acquire' or op.verb == 'inspect' then
      replies[op.index] = format('foreign %d %s', lock.foreign, lock.kind)
    else
      replies[op.index] = 'gone'
    end
  end
  save(lock)
  publish(lock)
end

for _, key in ipairs(keys) do
  local ok, failure = pcall(serve, key, queued[key])
  if not ok then
    failure = type(failure) == 'table' and failure.err or tostring(failure)
    -- As the call's own error, this makes go-redis give up its connection to a former primary.
    if failure:find('READONLY') then return redis.error_reply('READONLY the server is a replica') end
    for _, op in ipairs(queued[key]) do replies[op.index] = 'error ' .. failure end
  end
end
return replies
