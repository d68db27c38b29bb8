-- Reads and writes a lock's hash. Changes collect in the lock's table until save writes them.
--
-- Holders and waiters are entries in one doubly linked list, holders first:
--
--   first                     head                      last
--   holder <-> holder   <->   waiter <-> waiter   <->   waiter
--
-- so joining, leaving and handing over each touch a constant number of fields. The id '' is no
-- entry. An entry's fields are '\0e<id>', and its links '\0p<id>' and '\0n<id>', which mean nothing
-- at an end of the list. A waiter has the fence '0', and an exclusive hold the limit '0'.

local NEVER = 1e14

local micros = clock()
local now = math.floor(micros / 1000)

local parsedTerms = {}

-- Terms are what the outermost acquisition asked for: '<lease>,<limit>,<maxHold>,<minHold>'.
local function termsOf(text)
  if not parsedTerms[text] then
    local lease, limit, maxHold, minHold = match(text, '^(%d+),(%d+),(%d+),(%d+)$')
    parsedTerms[text] = {
      text = text, lease = lease, limit = limit,
      maxHold = maxHold ~= '0' and maxHold + 0, minHold = minHold ~= '0' and minHold + 0,
    }
  end
  return parsedTerms[text]
end

-- lock.writes[field] is a field's new value, or false to remove it.
local function get(lock, field)
  local value = lock.writes[field]
  if value == nil then return call('HGET', lock.key, field) end
  return value
end

-- Whoever changes an entry sets its dirty flag.
local function entry(lock, id)
  if id == '' then return false end
  local e = lock.entries[id]
  if e ~= nil then return e end
  local stored = call('HGET', lock.key, '\0e' .. id)
  e = false
  if stored then
    local ends, since, fence, count, seq, drops, terms, ownerAt =
      match(stored, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) ()')
    e = {
      id = id, owner = stored:sub(ownerAt), terms = termsOf(terms), ends = ends + 0, since = since,
      fence = fence, count = count + 0, seq = seq, drops = drops, dirty = false,
    }
  end
  lock.entries[id] = e
  return e
end

local function before(lock, id) return id == lock.first and '' or get(lock, '\0p' .. id) end
local function after(lock, id) return id == lock.last and '' or get(lock, '\0n' .. id) end

-- Makes two ids neighbours.
local function chain(lock, left, right)
  if left == '' then lock.first = right end
  if right == '' then lock.last = left end
  if left ~= '' and right ~= '' then lock.writes['\0n' .. left], lock.writes['\0p' .. right] = right, left end
  lock.changed = true
end

-- Adds a new entry behind the id left, which is '' only in an empty list.
local function insert(lock, left, id, owner, terms)
  local e = {
    id = id, owner = owner, terms = terms, ends = 0, since = '0',
    fence = '0', count = 0, seq = '0', drops = '0', dirty = true,
  }
  local right = after(lock, left)
  chain(lock, left, id)
  chain(lock, id, right)
  lock.entries[id] = e
  return e
end

local function unlink(lock, e)
  local id, writes = e.id, lock.writes
  local right = after(lock, id)
  chain(lock, before(lock, id), right)
  if lock.head == id then lock.head = right end
  if lock.cursor == id then lock.cursor = right end
  lock.entries[id], writes['\0e' .. id], writes['\0p' .. id], writes['\0n' .. id] = false, false, false, false
end

-- A key that this format does not describe sets lock.foreign to its TTL and its type.
local function load(key)
  local header = redis.pcall('HGET', key, HEADER)
  if type(header) == 'table' and not header.err:find('WRONGTYPE') then error(header, 0) end
  if type(header) ~= 'string' then header = '' end
  local holders, limit, soonest, heldUntil, lineUntil, first, head, last, cursor =
    match(header, '^1%+ (%d+) (%d+) (%d+) (%d+) (%d+) (%S*) (%S*) (%S*) (%S*)$')
  local lock = {
    key = key, entries = {}, writes = {}, changed = false, stored = true,
    first = first or '', head = head or '', last = last or '', cursor = cursor or '',
    holders = (holders or 0) + 0, limit = limit or '0', soonest = (soonest or NEVER) + 0,
    heldUntil = (heldUntil or 0) + 0, lineUntil = (lineUntil or 0) + 0,
  }
  if holders then return lock end

  local ttl = call('PTTL', key)
  local id, fence, lease, thinLimit = match(header, '^1 (%S+) (%d+) (%d+) (%d+)$')
  if ttl == -2 then
    lock.stored = false
  elseif ttl == -1 or not id then
    lock.foreign = format('%d %s', ttl, call('TYPE', key).ok)
  else -- a thin lock becomes the list that it stands for
    local fields = call('HKEYS', key)
    local owner = fields[1] == HEADER and fields[2] or fields[1]
    local e = insert(lock, '', id, owner, termsOf(lease .. ',' .. thinLimit .. ',0,0'))
    -- The clock is read after PTTL, so that this is never before the real expiry.
    e.fence, e.count, e.ends = fence, 1, math.floor(clock() / 1000) + ttl
    lock.writes['\0o' .. owner] = id
    lock.holders, lock.limit, lock.soonest, lock.heldUntil = 1, thinLimit, e.ends, e.ends
    lock.changed = false -- an operation that only looks leaves the lock thin
  end
  return lock
end

local function save(lock)
  if lock.head == '' then lock.lineUntil = 0 end
  local key, writes, ttl = lock.key, lock.writes, math.max(lock.heldUntil, lock.lineUntil) - now
  if ttl <= 0 then return deleteLocks({ key }) end
  ttl = format('%d', ttl)

  local set, setCount = {
    HEADER, '1+ ' .. format('%d %s %d %d %d ', lock.holders, lock.limit, lock.soonest, lock.heldUntil, lock.lineUntil)
      .. lock.first .. ' ' .. lock.head .. ' ' .. lock.last .. ' ' .. lock.cursor,
    false, false, false, false, false, false, -- room for the usual fields
  }, 2
  for id, e in pairs(lock.entries) do
    if e and e.dirty then
      writes['\0e' .. id] = format('%d ', e.ends) .. e.since .. ' ' .. e.fence .. format(' %d ', e.count)
        .. e.seq .. ' ' .. e.drops .. ' ' .. e.terms.text .. ' ' .. e.owner
    end
  end
  local removed, removedCount = { false, false, false, false, false }, 0
  for field, value in pairs(writes) do
    if value then
      set[setCount + 1], set[setCount + 2], setCount = field, value, setCount + 2
    else
      removed[removedCount + 1], removedCount = field, removedCount + 1
    end
  end

  -- PEXPIRE goes first: out of memory, Redis refuses HSET only as a script's first write.
  local expires = lock.stored and call('PEXPIRE', key, ttl) == 1
  if lock.newFence then call('SET', FENCE_KEY, format('%d', lastFence)) end
  for from = 1, setCount, 1000 do -- unpack is limited by Lua's stack
    call('HSET', key, unpack(set, from, math.min(from + 999, setCount)))
  end
  if not expires then expireNewKey(key, ttl) end
  for from = 1, removedCount, 1000 do
    call('HDEL', key, unpack(removed, from, math.min(from + 999, removedCount)))
  end
end
