-- Keeps a lock and its line in the ledger in step. See ledger.lua.
--
-- When a listed lock has been evicted, each of its holders is given a stand-in: an entry with the
-- holder's id, the fence '1' and a count of 0. It keeps others out until the holder restores or
-- releases its hold, or until the hold would have ended.

local addStandIns, updateLedger

if LEDGER then
  function addStandIns(lock)
    lock.line = redis.call('HGET', LEDGER, lock.key) or ''
    local ends, limit, ids = lock.line:match('^(%d+) (%d+) (.*)$')
    if not ends or ends + 0 <= now then
      lock.line = ''
      return
    end
    for id in ids:gmatch('%S+') do
      local e = newEntry(id, '', '1,' .. limit .. ',0,0')
      insert(lock, e)
      e.fence, e.ends, lock.holders = '1', ends + 0, lock.holders + 1
    end
    lock.limit, lock.soonest, lock.heldUntil, lock.changed = limit, ends + 0, ends + 0, false
  end

  -- Lists the holders that this call has looked at, and strikes out those that it has removed.
  function updateLedger(lock)
    local line = lock.line or redis.call('HGET', LEDGER, lock.key) or ''
    local ids = line:match('^%d+ %d+( .*)$') or ' '
    for id, e in pairs(lock.entries) do
      local from, to = ids:find(' ' .. id .. ' ', 1, true)
      if from and not e then
        ids = ids:sub(1, from) .. ids:sub(to + 1)
      elseif e and not from and e.fence ~= '0' and id:byte() == CLIENT_MARK then
        -- A client without the mark would not strike itself out when it releases.
        ids = ids .. id .. ' '
      end
    end
    if ids == ' ' or lock.holders == 0 then return redis.call('HDEL', LEDGER, lock.key) end
    local updated = string.format('%d ', lock.heldUntil) .. lock.limit .. ids
    if updated ~= line then redis.pcall('HSET', LEDGER, lock.key, updated) end
  end
end
