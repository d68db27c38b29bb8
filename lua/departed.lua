-- A script of its own. It tells a client that has only just come how many replicas have lately left.
--
-- KEYS    the primary's memory: '<replication id> <replicas> <syncs> <missing> <written>', where
--         missing is 1 if some were missing, and written is when any of the rest last changed
-- ARGV    for how many milliseconds a replica counts as missing
-- result  the number that are missing

local info = redis.call('INFO', 'replication') .. redis.call('INFO', 'stats') .. redis.call('INFO', 'server')
local function number(field) return info:match('\n' .. field .. ':(%S+)') + 0 end

local id = info:match('master_replid:(%x+)')
local _, online = info:gsub('state=online', '')
-- A replica that came back unseen and left again shows only in the number of synchronizations.
local syncs = number('sync_full') + number('sync_partial_ok')
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local memory, written = (redis.call('GET', KEYS[1]) or ''):match('^(.+) (%d+)$')
local knownID, known, knownSyncs, missing = (memory or ''):match('^(%x+) (%d+) (%d+) (%d)$')
local expected = math.max(online, tonumber(known) or 0)
if knownID and knownID ~= id then
  -- A replica that took over is not missing its former primary's replicas. As in replicas.go, a
  -- primary that restarted has neither a backlog nor an uptime from before the change.
  if number('repl_backlog_first_byte_offset') < number('second_repl_offset')
    or (number('uptime_in_seconds') - 1) * 1000 > now - written then
    expected = online
  end
elseif missing == '1' and knownSyncs + 0 == syncs and now - written >= ARGV[1] + 0 then
  expected = online
end

local news = string.format('%s %d %d %d', id, expected, syncs, online < expected and 1 or 0)
if news ~= memory then redis.pcall('SET', KEYS[1], string.format('%s %d', news, now)) end
return expected - online
