-- Moves a lock forward after any change: ended leases go, and waiters that fit are let in.

-- A notice is '<id> <seq> <receipt>' for a grant, with a '+' before the receipt if fences are reserved.
-- Only an id tells that waiter to ask now.
local function notify(lock, notice)
  lock.notices = lock.notices or {}
  lock.notices[#lock.notices + 1] = notice
end

-- lock.limit is the lowest limit that a holder has had. This raises it if those holders have gone.
local function raiseLimit(lock)
  local lowest, e = NEVER, entry(lock, lock.first)
  while e and e.fence ~= '0' do
    if e.limit == lock.limit then return end
    lowest, e = math.min(lowest, e.limit + 0), entry(lock, after(lock, e))
  end
  lock.limit, lock.changed = string.format('%d', lowest), true
end

-- Whether two limits can be held together: both are shared, or both are numbers of permits.
local function sameKind(a, b) return a ~= '0' and b ~= '0' and (a == SHARED) == (b == SHARED) end

-- Holders of permits coexist up to the lowest of their limits, so nobody's limit is ever passed.
local function fits(lock, e)
  if lock.holders == 0 then return true end
  if not sameKind(e.limit, lock.limit) or lock.holders >= e.limit + 0 then return false end
  if lock.holders >= lock.limit + 0 then raiseLimit(lock) end
  return lock.holders < lock.limit + 0
end

local function addHolder(lock, e)
  if lock.holders == 0 or e.limit + 0 < lock.limit + 0 then lock.limit = e.limit end
  lock.holders = lock.holders + 1
end

-- caller, if given, is an entry that learns of its grant from the reply. Behind an exclusive holder
-- the line cannot move, so its dead are removed only if removeDead is set.
local function advanceLine(lock, caller, removeDead)
  -- No holder ends before lock.soonest, so they are looked at only once that time has come.
  if lock.cursor == '' and lock.soonest <= now then lock.cursor, lock.soonest = lock.first, NEVER end
  while lock.cursor ~= '' do
    lock.changed = true
    local e = lock.cursor ~= lock.head and entry(lock, lock.cursor)
    if e and not spend(lock, 1) then break end
    lock.cursor = e and after(lock, e) or ''
    if e and e.ends <= now then
      retire(lock, e)
    elseif e then
      lock.soonest = math.min(lock.soonest, e.ends)
    end
  end

  while lock.head ~= '' and (lock.holders == 0 or lock.limit ~= '0' or removeDead) do
    local e = entry(lock, lock.head)
    if e.ends <= now then
      if not spend(lock, 1) then return end
      unlink(lock, e)
    elseif not fits(lock, e) then
      return
    elseif holderByOwner(lock, e.owner) ~= false then
      if e ~= caller then notify(lock, e.id) end -- it re-enters when it asks again
      return
    elseif not FENCE_KEY then
      lock.resumeIn = 50
      return
    elseif lock.holders > 0 and e ~= caller and not spend(lock, 2) then
      return
    else
      -- It holds only until its place would have ended, so a dead waiter costs no more than that.
      lock.head = after(lock, e)
      addHolder(lock, e)
      e.fence, e.since, e.count, lock.newFence = nextFence(FENCE_KEY, micros), string.format('%d', now), 1, true
      -- A place that callers may share gets a fence for each, unless fences have run ahead of the clock.
      local reserved = e.id:byte(-1) == SHARE_MARK and lastFence < micros + 10000
      if reserved then
        lastFence = lastFence + PARTY_SIZE - 1
        lastFenceText = string.format('%d', lastFence)
      else
        lock.writes['\0o' .. e.owner] = e.id
      end
      lock.writes[e.owner], e.sealed = '1', reserved
      setEnd(lock, e, math.min(e.ends, now + leaseLeft(e)))
      if e ~= caller then notify(lock, e.id .. ' ' .. e.seq .. (reserved and ' +' or ' ') .. receiptOf(e)) end
    end
  end
end
