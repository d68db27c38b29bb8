-- The ways out of a lock. Each answers 'ok', or 'gone' if what it names is not there.

local function leave(lock, e, honourMinHold)
  if not e then return 'gone' end
  retire(lock, e, honourMinHold)
  settle(lock)
  -- The head of the line must not sleep through what comes next.
  if lock.head ~= '' and (lock.unfinished or lock.soonest < now + POLL) then notify(lock, lock.head) end
  return 'ok'
end

-- release: ends a hold. The subject is its receipt. The parameter 'full' spares thin.lua the look.
if verbs.release then
  function verbs.release(lock, receipt)
    return leave(lock, holderByReceipt(lock, receipt), true)
  end
end

-- cancel: undoes an acquisition, whether it waits or was granted. The subject is its id, and the
-- parameter, if any, is the fence of a grant to spare.
if verbs.cancel then
  function verbs.cancel(lock, id, spared)
    local e = entry(lock, id)
    return leave(lock, e and (e.fence == '0' or e.fence ~= spared) and e, false)
  end
end

-- drop: releases one level of a hold that another client has. The subject is its receipt, and the
-- parameter is the number of drops that newest reported, which a second run no longer matches.
if verbs.drop then
  function verbs.drop(lock, receipt, drops)
    local e = holderByReceipt(lock, receipt)
    if not e or e.drops ~= drops then return 'gone' end
    if e.count == 1 then return leave(lock, e, true) end
    e.drops = string.format('%d', drops + 1)
    setCount(lock, e, e.count - 1)
    return 'ok'
  end
end

-- force: removes holders. The subject is '<size> <fence>': the most to remove, and the highest fence,
-- which keeps a second run from removing a later holder. It answers 'more' if the size was reached.
if verbs.force then
  function verbs.force(lock, subject)
    if ration < 1 then return 'again' end
    local size, fence = subject:match('^(%d+) (%d+)$')
    for _ = 1, size + 0 do
      local e = entry(lock, lock.first)
      if not e or e.fence == '0' or e.fence + 0 > fence + 0 then return 'ok' end
      leave(lock, e, false)
      ration = ration - 1
    end
    return 'more'
  end
end
