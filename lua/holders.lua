-- The life of an entry that has been granted.
--
-- An owner that is presented in several places has an entry for each. Those entries are
-- neighbours, share one fence, and count as one holder. The field '\0o<owner>' names the newest.
--
-- An entry without that field is sealed: nobody can re-enter or release it by its owner. That lets its
-- client pass it from one caller to the next without telling Redis.

-- Work on many entries has a budget, so that no call stalls Redis however many have died.
-- lock.resumeIn then says in how many milliseconds a waiter should come back for the rest.
local budget = 120

local function spend(lock, cost)
  budget = budget - cost
  if budget < 0 then lock.resumeIn = 0 end
  return budget >= 0
end

local function receiptOf(e)
  return '1 ' .. e.id .. ' ' .. e.fence .. ' ' .. e.lease .. ' ' .. e.limit
end

-- Whether the entry's holder still has its lease. Its MinHold may keep the entry for longer.
local function isLive(e) return e.count > 0 and (e.leaseEnds or e.ends) > now end

-- Returns the live entry that a receipt names: the very grant, not only the same id. The holders of a
-- shared place follow each other in one entry, so with sharedPlace any fence of that grant will do. If the
-- lock was evicted, the second result is the entry's stand-in.
local function holderByReceipt(lock, receipt, sharedPlace)
  local id, fence = receipt:match('^1 (%S+) (%d+)')
  local e = entry(lock, id)
  local same = e and (e.fence == fence or sharedPlace and math.abs(e.fence - fence) < PARTY_SIZE)
  return same and isLive(e) and e, e and e.fence == STAND_IN_FENCE and e.ends > now and e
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

-- Makes an entry's lease last until ends. With keepMinHold, the entry stays for its MinHold even if its
-- holder dies. That starts only once the caller has the hold, so a grant that nobody received ends with
-- its lease.
local function extend(lock, e, ends, keepMinHold)
  local floor = keepMinHold and e.minHold and e.since + e.minHold or 0
  if e.leaseEnds or floor > ends then
    e.leaseEnds = math.max(e.leaseEnds or e.ends, ends)
    lock.writes['\0l' .. e.id] = string.format('%d', e.leaseEnds)
  end
  setEnd(lock, e, math.max(e.ends, ends, floor))
end

-- Whether ForceUnlock is about to remove the entry. See revoke.
local function isRevoked(lock, e) return (get(lock, '\0r') or 0) + 0 >= e.fence + 0 end

-- Stores what a new entry has besides its terms: its depth, if it came by a token, and its label.
local function annotate(lock, id, token, label)
  if #token > 1 then lock.writes['\0t' .. id] = token:match('%d+$') end
  if label ~= '' then lock.writes['\0b' .. id] = label end
end

-- Returns the id of the newest holder's entry, or '' if there is none.
local function lastHolder(lock)
  if lock.head == '' then return lock.last end
  return lock.head == lock.first and '' or get(lock, '\0p' .. lock.head)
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

-- The owner's newest live entry; false if it has none; nil if the budget ran out before that was known.
local function holderByOwner(lock, owner)
  while lock.holders > 0 do
    local e = entry(lock, get(lock, '\0o' .. owner) or '')
    if not e or isLive(e) then return e end
    if not spend(lock, 1) then return nil end
    retire(lock, e, e.ends > now)
  end
  return false
end
