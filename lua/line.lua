-- Moves a lock forward after any change: ended leases go, and waiters that fit are let in.

-- A notice is '<id> <seq> <receipt>' for a grant, or only the id of a waiter that should ask now.
local function notify(lock, notice)
  lock.notices = lock.notices or {}
  lock.notices[#lock.notices + 1] = notice
end

-- Holders coexist only when they agree on the limit, so nobody's limit is ever passed.
local function fits(lock, e)
  return lock.holders == 0 or (e.limit == lock.limit and lock.holders < e.limit + 0)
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
      lock.head, lock.holders, lock.limit = after(lock, e), lock.holders + 1, e.limit
      e.fence, e.since, e.count, lock.newFence = nextFence(FENCE_KEY, micros), string.format('%d', now), 1, true
      lock.writes[e.owner], lock.writes['\0o' .. e.owner] = '1', e.id
      setEnd(lock, e, math.min(e.ends, now + leaseLeft(e)))
      if e ~= caller then notify(lock, e.id .. ' ' .. e.seq .. ' ' .. receiptOf(e)) end
    end
  end
end
