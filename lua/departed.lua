-- A script of its own. It tells a client that has only just come how many replicas have lately left.
--
-- KEYS    the primary's memory: '<replication id> <replicas> <since when some are missing, or 0> <syncs>'
-- ARGV    for how many milliseconds a replica counts as missing
-- result  the number that are missing

local info = redis.call('INFO', 'replication')
local id = info:match('master_replid:(%x+)')
local _, online = info:gsub('state=online', '')
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A replica that came back unseen and left again shows only in the number of synchronizations.
local full, partial = redis.call('INFO', 'stats'):match('sync_full:(%d+)%s+sync_partial_ok:(%d+)')
local syncs = full + partial

local stored = redis.call('GET', KEYS[1]) or ''
local knownID, known, since, knownSyncs = stored:match('^(%x+) (%d+) (%d+) (%d+)$')
known, since = tonumber(known), tonumber(knownSyncs) == syncs and tonumber(since) or 0
if known and knownID ~= id then
  -- A replica that took over has a backlog from before that. A primary that restarted has none.
  local promoted = info:match('first_byte_offset:(%d+)') + 0 < info:match('second_repl_offset:(%S+)') + 0
  known, since = promoted and 0 or known, 0
end
if not known or online >= known or (since > 0 and now - since >= tonumber(ARGV[1])) then
  known, since = online, 0
elseif since == 0 then
  since = now
end

local memory = string.format('%s %d %d %d', id, known, since, syncs)
if memory ~= stored then redis.pcall('SET', KEYS[1], memory) end
return known - online
