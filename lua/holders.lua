-- The life of an entry that has been granted.
--
-- An owner that is presented in several places has an entry for each. Those entries are
-- neighbours, share one fence, and count as one holder.

local function receiptOf(e)
  return '1 ' .. e.id .. receiptTail(e.fence, e.terms.lease, e.terms.limit)
end

local function isLive(e)
  return e and e.count > 0 and e.ends > now
end

-- The live entry that a receipt names: the very grant, not only the same id.
local function holderByReceipt(lock, receipt)
  local id, fence = match(receipt, RECEIPT)
  local e = entry(lock, id)
  return isLive(e) and e.fence == fence and e
end

local function countOf(lock, owner)
  return tonumber(get(lock, owner) or 0)
end

local function setCount(lock, e, count)
  put(lock, e.owner, format('%d', countOf(lock, e.owner) + count - e.count))
  e.count = count
  touch(lock, e)
end

local function setEnd(lock, e, ends)
  e.ends = ends
  touch(lock, e)
  if e.prev == NONE and e.next == lock.head then
    lock.soonest, lock.heldUntil = ends, ends
  else
    lock.soonest, lock.heldUntil = math.min(lock.soonest, ends), math.max(lock.heldUntil, ends)
  end
end

-- The lease that an entry may have from now, within its MaxHold.
local function leaseLeft(e)
  return math.min(tonumber(e.terms.lease), e.since + e.terms.maxHold - now)
end

-- Takes an entry out of the lock. With honourMinHold, an owner's last entry stays behind until its
-- MinHold has passed, with a count of 0: it keeps others out but grants nothing.
local function retire(lock, e, honourMinHold)
  if e.count > 0 then
    local before, after = entry(lock, e.prev), entry(lock, e.next)
    local twinAfter = after and after.fence == e.fence
    if twinAfter or (before and before.fence == e.fence) then
      setCount(lock, e, 0)
      if not twinAfter then put(lock, INDEX .. e.owner, before.id) end
      return unlink(lock, e)
    end
    put(lock, e.owner, false)
    put(lock, INDEX .. e.owner, false)
    e.count = 0
    local floor = e.since + e.terms.minHold
    if honourMinHold and e.terms.minHold > 0 and floor > now then return setEnd(lock, e, floor) end
  end
  if e.fence ~= WAITING then
    lock.holders = lock.holders - 1
    if lock.holders == 0 then lock.soonest, lock.heldUntil = NEVER, 0 end
  end
  unlink(lock, e)
end

-- The owner's newest live entry, or false.
local function holderByOwner(lock, owner)
  while lock.holders > 0 do
    local e = entry(lock, get(lock, INDEX .. owner) or NONE)
    if not e or isLive(e) then return e end
    retire(lock, e)
  end
  return false
end
