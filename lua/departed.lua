-- A script of its own. It tells a client that has only just come how many replicas have lately left.
--
-- KEYS    the primary's memory: '<replication id> <replicas> <since when some are missing, or 0>'
-- ARGV    for how many milliseconds a replica counts as missing
-- result  the number that are missing

local info = redis.call('INFO', 'replication')
local id = info:match('master_replid:(%x+)')
local _, online = info:gsub('state=online', '')
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = redis.call('GET', KEYS[1]) or ''
local knownID, known, since = stored:match('^(%x+) (%d+) (%d+)$')
known, since = tonumber(known), tonumber(since)
if knownID ~= id or online >= known or (since > 0 and now - since >= tonumber(ARGV[1])) then
  known, since = online, 0
elseif since == 0 then
  since = now
end

local memory = string.format('%s %d %d', id, known, since)
if memory ~= stored then redis.pcall('SET', KEYS[1], memory) end
return known - online
