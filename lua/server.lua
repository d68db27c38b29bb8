-- A script of its own, for what a client must find out about a server.
--
-- KEYS    the server's record, or for mark and touch a key of no importance
-- ARGV    'read': returns '<now> <record>'
--         'swap', the record as it was read, the new one, 1 to raise an alarm, and the run id of the
--                 server that was read, if known: returns 1 if it was replaced
--         'mark': makes the key, for two seconds
--         'touch': makes the key and removes it

local key, action = KEYS[1], ARGV[1]

-- Out of memory, Redis refuses SET only as a script's first write.
local function set(...)
  redis.call('DEL', key)
  redis.call('SET', key, ...)
end

if action == 'mark' or action == 'touch' then
  set('', 'PX', 2000)
  return action == 'touch' and redis.call('DEL', key) or 1
end

local record = redis.call('GET', key) or ''
if action == 'read' then
  local time = redis.call('TIME')
  return string.format('%d ', time[1] * 1000 + math.floor(time[2] / 1000)) .. record
end
if record ~= ARGV[2] then return 0 end
-- A promoted replica and its former primary can have the same record, and one client connections to both.
local info = ARGV[5] ~= '' and redis.pcall('INFO', 'server')
if type(info) == 'string' and not info:find('run_id:' .. ARGV[5], 1, true) then return 0 end
set(ARGV[3])
if ARGV[4] == '1' then redis.pcall('PUBLISH', ALARM_CHANNEL, key) end
return 1
