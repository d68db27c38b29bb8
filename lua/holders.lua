-- The life of an entry that has been granted.
--
-- An owner that is presented in several places has an entry for each. Those entries are
-- neighbours, share one fence, and count as one holder. The field '\0o<owner>' names the newest.

-- Work on many entries is rationed, so that no call stalls Redis however many have died.
-- lock.unfinished then says in how many milliseconds a waiter should come back for the rest.
local ration = 120

local function spend(lock, cost)
  ration = ration - cost
  if ration < 0 then lock.unfinished = 0 end
  return ration >= 0
end

local function receiptOf(e)
  return '1 ' .. e.id .. ' ' .. e.fence .. ' ' .. e.lease .. ' ' .. e.limit
end

-- The live entry that a receipt names: the very grant, not only the same id.
local function holderByReceipt(lock, receipt)
  local id, fence = receipt:match('^1 (%S+) (%d+)')
  local e = entry(lock, id)
  return e and e.fence == fence and e.count > 0 and e.ends > now and e
end

-- Returns the owner's count, of which the entry's is a part.
local function setCount(lock, e, count)
  local total = (get(lock, e.owner) or 0) + count - e.count
  if count ~= e.count then
    lock.writes[e.owner], lock.changed, e.count, e.dirty = string.format('%d', total), true, count, true
  end
  return total
end

-- The lease that an entry may have from now, within its MaxHold.
local function leaseLeft(e)
  return e.maxHold and math.min(e.lease + 0, e.since + e.maxHold - now) or e.lease + 0
end

local function setEnd(lock, e, ends)
  e.ends, e.dirty, lock.changed = ends, true, true
  if lock.holders == 1 and e.id == lock.first and after(lock, e) == lock.head then
    lock.soonest, lock.heldUntil = ends, ends
  else
    lock.soonest, lock.heldUntil = math.min(lock.soonest, ends), math.max(lock.heldUntil, ends)
  end
end

-- Takes an entry out of the lock. With honourMinHold, an owner's last entry stays behind until its
-- MinHold has passed, with a count of 0: it keeps others out but grants nothing.
local function retire(lock, e, honourMinHold)
  if e.count > 0 then
    local index = '\0o' .. e.owner
    local alone = e.id == lock.first and after(lock, e) == lock.head
    if not alone and setCount(lock, e, 0) > 0 then
      local left = unlink(lock, e)
      if get(lock, index) == e.id then lock.writes[index] = left end
      return
    end
    lock.writes[e.owner], lock.writes[index], e.count = false, false, 0
    if honourMinHold and e.minHold and e.since + e.minHold > now then
      return setEnd(lock, e, e.since + e.minHold)
    end
  end
  unlink(lock, e)
  if e.fence == '0' then return end
  lock.holders = lock.holders - 1
  if lock.holders == 0 then
    lock.soonest, lock.heldUntil = NEVER, 0
  elseif lock.holders == 1 then -- the key need not outlast the one that is left
    local last = entry(lock, lock.first)
    setEnd(lock, last, last.ends)
  end
end

-- The owner's newest live entry; false if it has none; nil if the ration ran out before that was known.
local function holderByOwner(lock, owner)
  while lock.holders > 0 do
    local e = entry(lock, get(lock, '\0o' .. owner) or '')
    if not e or e.ends > now then return e end
    if not spend(lock, 1) then return nil end
    retire(lock, e)
  end
  return false
end
