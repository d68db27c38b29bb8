-- Moves a lock forward after any change: ended leases go, and waiters that fit are let in.

local PLACE = 3000 -- how long a place in line lasts; placeLease in wait.go is the same
local POLL = 1100 -- a live waiter asks again within this time

-- Clearing up is rationed, so that no call stalls Redis however many entries have died.
-- lock.unfinished then says in how many milliseconds a waiter should come back for the rest.
local ration = 300

local function spend(lock, cost)
  ration = ration - cost
  if ration < 0 then lock.unfinished = 0 end
  return ration >= 0
end

-- Tells a waiter's client about a grant, or with no text, that the waiter should ask now.
local function notify(lock, e, text)
  lock.notices[#lock.notices + 1] = text and e.id .. ' ' .. text or e.id
end

local function publish(lock)
  for _, notice in ipairs(lock.notices) do
    -- pcall, because a user without channel rights must still be able to release.
    redis.pcall('PUBLISH', 'reentrant:' .. match(notice, '^[^.]*'), notice)
  end
end

-- No holder ends before lock.soonest, so they are only looked at once that time has come.
local function sweepHolders(lock)
  if lock.cursor == NONE then
    if lock.soonest > now then return end
    lock.cursor, lock.soonest, lock.changed = lock.first, NEVER, true
  end
  while lock.cursor ~= NONE and lock.cursor ~= lock.head do
    if not spend(lock, 1) then return end
    local e = entry(lock, lock.cursor)
    lock.cursor, lock.changed = e.next, true
    if e.ends <= now then retire(lock, e) else lock.soonest = math.min(lock.soonest, e.ends) end
  end
  lock.cursor = NONE
end

-- Holders coexist only when they agree on the limit, so nobody's limit is ever passed.
local function fits(lock, terms)
  return lock.holders == 0 or (terms.limit == lock.limit and lock.holders < tonumber(terms.limit))
end

-- The head of the line becomes a holder until its place would have ended, so a dead waiter
-- costs no more than its place did.
local function grantHead(lock, e)
  lock.head, lock.holders, lock.limit = e.next, lock.holders + 1, e.terms.limit
  e.fence, e.since, e.count = nextFence(), now, 1
  put(lock, e.owner, '1')
  put(lock, INDEX .. e.owner, e.id)
  setEnd(lock, e, math.min(e.ends, now + leaseLeft(e)))
end

-- caller, if given, is an entry that learns of its grant from the reply.
local function settle(lock, caller)
  sweepHolders(lock)
  while lock.head ~= NONE and (lock.holders == 0 or lock.limit ~= EXCLUSIVE or caller) do
    local e = entry(lock, lock.head)
    if e.ends <= now then
      if not spend(lock, 1) then return end
      unlink(lock, e)
    elseif not fits(lock, e.terms) then
      return
    elseif holderByOwner(lock, e.owner) then
      if e ~= caller then notify(lock, e) end -- it re-enters when it asks again
      return
    elseif not FENCE_KEY then
      lock.unfinished = 50
      return
    elseif lock.holders > 0 and not spend(lock, 3) then
      return
    else
      grantHead(lock, e)
      if e ~= caller then notify(lock, e, format('%d ', e.seq) .. receiptOf(e)) end
    end
  end
end

-- After somebody leaves, the head of the line must not sleep through what comes next.
local function settleAfterLeaving(lock)
  settle(lock)
  if lock.head ~= NONE and (lock.unfinished or lock.soonest < now + POLL) then
    notify(lock, entry(lock, lock.head))
  end
end

-- How long a waiter may sleep before the lock could become its without anybody telling it.
local function sleepFor(lock, e)
  if lock.unfinished then return lock.unfinished end
  local wake = lock.soonest
  if lock.head ~= e.id then wake = math.max(wake, entry(lock, lock.head).ends) end
  return math.max(0, math.min(wake - now + 1, POLL))
end

local verbs = {}
