-- Keeps a lock and its listing in the ledger in step. See ledger.lua.
--
-- When a listed lock has been evicted, each of its holders is given a stand-in: an entry with the
-- holder's id, the fence STAND_IN_FENCE and a count of 0. It keeps others out until the holder restores or
-- releases its hold, or until the hold would have ended.

local addStandIns, updateLedger

if LEDGER then
  function addStandIns(lock)
    local latest, limit, holders = (redis.call('HGET', LEDGER, lock.key) or ''):match('^(%d+) (%d+) (.*)$')
    local changed = lock.changed
    lock.listing = ''
    for id, ends in (holders or ''):gmatch('([^ =]+)=?(%d*)') do
      ends = tonumber(ends) or latest + 0
      if ends > now and not entry(lock, id) then
        local e = newEntry(id, '', '1,' .. limit .. ',0,0')
        insert(lock, e, '')
        e.fence, e.ends, lock.holders, lock.limit, lock.evicted = STAND_IN_FENCE, ends, lock.holders + 1, limit, true
        lock.soonest, lock.heldUntil = math.min(lock.soonest, ends), math.max(lock.heldUntil, ends)
      end
    end
    lock.changed = changed
  end

  -- Lists the holders that this call has looked at, and strikes out those that it has removed.
  function updateLedger(lock)
    local listing = lock.listing or redis.call('HGET', LEDGER, lock.key) or ''
    local latest, holders = listing:match('^(%d+) %d+( .*)$')
    holders = holders and holders:gsub('^( [^ =]+) $', '%1=' .. latest .. ' ') or ' '
    for id, e in pairs(lock.entries) do
      local from = holders:find(' ' .. id .. '=', 1, true)
      if from then holders = holders:sub(1, from) .. holders:sub(holders:find(' ', from + 1, true) + 1) end
      -- A client without the mark would not strike itself out when it releases.
      if e and e.fence ~= '0' and id:byte() == CLIENT_MARK then holders = holders .. id .. string.format('=%d ', e.ends) end
    end
    if holders == ' ' or lock.holders == 0 then return redis.call('HDEL', LEDGER, lock.key) end
    local updated = string.format('%d ', lock.heldUntil) .. lock.limit .. holders
    -- pcall, because out of memory a check, which writes nothing else, must still be answered.
    if updated ~= listing then redis.pcall('HSET', LEDGER, lock.key, updated) end
  end
end
