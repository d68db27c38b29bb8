-- The ways out of a lock. Each answers 'ok', or 'gone' if what it names is not there.

local function leave(lock, e, honourMinHold)
  if not e then return 'gone' end
  retire(lock, e, honourMinHold)
  advanceLine(lock)
  -- The head of the line must not sleep through what comes next.
  if lock.head ~= '' and (lock.resumeIn or lock.soonest < now + LONGEST_SLEEP) then notify(lock, lock.head) end
  return 'ok'
end

-- release: ends a hold. The subject is its receipt. The parameter is empty if the lock may be compact,
-- '+' for a holder of a shared place, and otherwise its MinHold.
if verbs.release then
  function verbs.release(lock, receipt, parameter)
    local e, standIn = holderByReceipt(lock, receipt, parameter == '+')
    local minHold = standIn and parameter:match('^[1-9]%d*')
    local closedUntil = minHold and math.floor(receipt:match('^1 %S+ (%d+)') / 1000) + minHold
    if minHold and closedUntil > now then
      setEnd(lock, standIn, closedUntil)
      return 'ok'
    end
    return leave(lock, e or standIn, true)
  end
end

-- cancel: undoes an acquisition, whether it waits or was granted. The subject is its id, and the
-- parameter is the fence of a grant to spare, or 0.
if verbs.cancel then
  function verbs.cancel(lock, id, spared)
    local e = entry(lock, id)
    return leave(lock, e and (e.fence == '0' or e.fence ~= spared) and e, false)
  end
end

-- drop: releases one level of a hold that another client has. The subject is its receipt, and the
-- parameter is the number of remote releases that newest reported. A second run no longer matches it.
if verbs.drop then
  function verbs.drop(lock, receipt, remoteReleases)
    local e = holderByReceipt(lock, receipt)
    if not e or e.remoteReleases ~= remoteReleases then return 'gone' end
    if e.count == 1 then return leave(lock, e, true) end
    e.remoteReleases = string.format('%d', remoteReleases + 1)
    setCount(lock, e, e.count - 1)
    return 'ok'
  end
end

-- revoke: tells holders that they have lost the lock, while it still keeps others out. The subject is
-- the highest fence to revoke. force follows when the holders have had time to hear.
if verbs.revoke then
  function verbs.revoke(lock, fence)
    if lock.holders == 0 then return 'gone' end
    if (get(lock, '\0r') or 0) + 0 < fence + 0 then lock.writes['\0r'], lock.changed = fence, true end
    redis.pcall('PUBLISH', ALARM_CHANNEL, lock.key)
    return 'ok'
  end
end

-- force: removes holders. The subject is '<size> <fence>': the most to remove, and the highest fence,
-- which keeps a second run from removing a later holder. It answers 'more' if the size was reached.
if verbs.force then
  function verbs.force(lock, subject)
    if budget < 1 then return 'again' end
    local size, fence = subject:match('^(%d+) (%d+)$')
    for _ = 1, size + 0 do
      local e = entry(lock, lock.first)
      if not e or e.fence == '0' or e.fence + 0 > fence + 0 then return 'ok' end
      leave(lock, e, false)
      budget = budget - 1
    end
    return 'more'
  end
end
