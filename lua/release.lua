-- The ways out of a lock. Each answers 'ok', or 'gone' if what it names is not there.

local function leave(lock, e, honourMinHold)
  if not e then return 'gone' end
  retire(lock, e, honourMinHold)
  settleAfterLeaving(lock)
  return 'ok'
end

-- release: ends a hold. The subject is its receipt.
function verbs.release(lock, receipt)
  return leave(lock, holderByReceipt(lock, receipt), true)
end

-- cancel: undoes an acquisition, whether it waits or was granted. The subject is its id.
function verbs.cancel(lock, id)
  local e = entry(lock, id)
  local released = e and e.fence ~= WAITING and e.count == 0 -- and kept only for its MinHold
  return leave(lock, not released and e, false)
end

-- drop: releases one level of a hold that another client has. The subject is its receipt, and the
-- parameter is the number of drops that newest reported, which a second run no longer matches.
function verbs.drop(lock, receipt, drops)
  local e = holderByReceipt(lock, receipt)
  if not e or e.drops ~= tonumber(drops) then return 'gone' end
  if e.count == 1 then return leave(lock, e, true) end
  e.drops = e.drops + 1
  setCount(lock, e, e.count - 1)
  return 'ok'
end

-- force: removes every holder whose fence is at most the subject, so never a later one.
function verbs.force(lock, fence)
  local e = entry(lock, lock.first)
  while e and e.fence ~= WAITING and tonumber(e.fence) <= tonumber(fence) do
    retire(lock, e)
    e = entry(lock, lock.first)
  end
  settleAfterLeaving(lock)
  return 'ok'
end
