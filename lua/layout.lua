-- Reads and writes a lock's hash. Changes collect in the lock's table until save writes them.
--
-- Holders and waiters are entries in one doubly linked list, holders first:
--
--   first                     head                      last
--   holder <-> holder   <->   waiter <-> waiter   <->   waiter
--
-- so joining, leaving and handing over each touch a constant number of fields.

local ENTRY, INDEX = '\0e', '\0o' -- field prefixes; the client doubles a NUL that starts an owner
local NONE = '-'
local NEVER = 2 ^ 50
local WAITING = '0' -- the fence of an entry that has not been granted
local EXCLUSIVE = '0' -- the limit of an exclusive hold

local parsedTerms = {}

-- Terms are what the outermost acquisition asked for: '<lease>,<limit>,<maxHold>,<minHold>'.
local function termsOf(text)
  if not parsedTerms[text] then
    local lease, limit, maxHold, minHold = match(text, '^(%d+),(%d+),(%d+),(%d+)$')
    parsedTerms[text] = {
      text = text, lease = lease, limit = limit,
      maxHold = maxHold == '0' and NEVER or tonumber(maxHold), minHold = tonumber(minHold),
    }
  end
  return parsedTerms[text]
end

local function newEntry(id, owner, terms)
  return {
    id = id, owner = owner, terms = terms, prev = NONE, next = NONE,
    ends = 0, since = 0, fence = WAITING, count = 0, seq = 0, drops = 0,
  }
end

local function get(lock, field)
  local value = lock.writes[field]
  if value == nil then return call('HGET', lock.key, field) end
  return value
end

-- A value of false removes the field.
local function put(lock, field, value)
  lock.writes[field], lock.changed = value, true
end

local function touch(lock, e)
  lock.entries[e.id], lock.touched[e.id], lock.changed = e, e, true
end

local function entry(lock, id)
  if id == NONE then return false end
  local e = lock.entries[id]
  if e ~= nil then return e end
  local stored = call('HGET', lock.key, ENTRY .. id)
  e = false
  if stored then
    local prev, next, ends, since, fence, count, seq, drops, terms, owner =
      match(stored, '^(%S+) (%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (.*)$')
    e = {
      id = id, owner = owner, terms = termsOf(terms), prev = prev, next = next,
      ends = tonumber(ends), since = tonumber(since), fence = fence,
      count = tonumber(count), seq = tonumber(seq), drops = tonumber(drops),
    }
  end
  lock.entries[id] = e
  return e
end

-- Makes two entries neighbours. Either may be false, for an end of the list.
local function chain(lock, before, after)
  local beforeID, afterID = before and before.id or NONE, after and after.id or NONE
  if before then before.next = afterID; touch(lock, before) else lock.first = afterID end
  if after then after.prev = beforeID; touch(lock, after) else lock.last = beforeID end
end

local function insertAfter(lock, before, e)
  local after = before and entry(lock, before.next)
  chain(lock, before, e)
  chain(lock, e, after)
end

local function unlink(lock, e)
  chain(lock, entry(lock, e.prev), entry(lock, e.next))
  if lock.head == e.id then lock.head = e.next end
  if lock.cursor == e.id then lock.cursor = e.next end
  lock.entries[e.id], lock.touched[e.id], lock.changed = false, false, true
end

-- Turns a thin lock into the list that it stands for.
local function inflate(lock, receipt, ttl)
  local id, fence, lease, limit = match(receipt, RECEIPT)
  local fields = call('HKEYS', lock.key)
  local owner = fields[1] == HEADER and fields[2] or fields[1]
  local e = newEntry(id, owner, termsOf(lease .. ',' .. limit .. ',0,0'))
  e.fence, e.since, e.ends, e.count = fence, now, now + ttl, 1
  insertAfter(lock, false, e)
  put(lock, INDEX .. owner, id)
  lock.holders, lock.limit, lock.soonest, lock.heldUntil = 1, limit, e.ends, e.ends
  lock.changed = false -- an operation that only looks leaves the lock thin
end

-- A key that this format does not describe sets lock.foreign to its TTL and lock.kind to its type.
local function load(key)
  local lock = {
    key = key, entries = {}, touched = {}, writes = {}, notices = {}, changed = false, stored = true,
    first = NONE, head = NONE, last = NONE, cursor = NONE,
    holders = 0, limit = EXCLUSIVE, soonest = NEVER, heldUntil = 0, lineUntil = 0,
  }
  local header = redis.pcall('HGET', key, HEADER)
  if type(header) == 'table' and not header.err:find('WRONGTYPE') then error(header.err, 0) end
  if type(header) ~= 'string' then header = '' end

  local first, head, last, cursor, holders, limit, soonest, heldUntil, lineUntil =
    match(header, '^1%+ (%S+) (%S+) (%S+) (%S+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  if first then
    lock.first, lock.head, lock.last, lock.cursor = first, head, last, cursor
    lock.holders, lock.limit, lock.soonest = tonumber(holders), limit, tonumber(soonest)
    lock.heldUntil, lock.lineUntil = tonumber(heldUntil), tonumber(lineUntil)
    if not now then readClock() end
    return lock
  end

  local ttl = call('PTTL', key)
  readClock() -- after PTTL, so that now + ttl is never before the real expiry
  if ttl == -2 then
    lock.stored = false
  elseif ttl >= 0 and match(header, RECEIPT) then
    inflate(lock, header, ttl)
  else
    lock.foreign, lock.kind = ttl, call('TYPE', key).ok
  end
  return lock
end

local function save(lock)
  if not lock.changed then return end
  if lock.head == NONE then lock.lineUntil = 0 end
  local ttl = math.max(lock.heldUntil, lock.lineUntil) - now
  if ttl <= 0 then return deleteLocks({ lock.key }) end
  ttl = format('%d', ttl)

  local writes = lock.writes
  writes[HEADER] = format('1+ %s %s %s %s %d %s %d %d %d', lock.first, lock.head, lock.last,
    lock.cursor, lock.holders, lock.limit, lock.soonest, lock.heldUntil, lock.lineUntil)
  for id, e in pairs(lock.touched) do
    writes[ENTRY .. id] = e and format('%s %s %d %d %s %d %d %d %s ', e.prev, e.next, e.ends,
      e.since, e.fence, e.count, e.seq, e.drops, e.terms.text) .. e.owner
  end
  local set, removed = {}, {}
  for field, value in pairs(writes) do
    if value then
      set[#set + 1] = field
      set[#set + 1] = value
    else
      removed[#removed + 1] = field
    end
  end

  -- PEXPIRE goes first: out of memory, Redis refuses HSET only as a script's first write.
  local expires = lock.stored and call('PEXPIRE', lock.key, ttl) == 1
  saveFence()
  call('HSET', lock.key, unpack(set))
  if not expires then expireNewKey(lock.key, ttl) end
  for from = 1, #removed, 1000 do -- unpack is limited by Lua's stack
    call('HDEL', lock.key, unpack(removed, from, math.min(from + 999, #removed)))
  end
end
