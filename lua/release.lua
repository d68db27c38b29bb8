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

-- force: removes every holder whose fence is at most the subject, so never a later one.
-- It answers 'again' until there is none left.
if verbs.force then
  function verbs.force(lock, fence)
    while true do
      local e = entry(lock, lock.first)
      if not e or e.fence == '0' or e.fence + 0 > fence + 0 then return 'ok' end
      if not spend(lock, 2) then return 'again' end
      leave(lock, e, false)
    end
  end
end
