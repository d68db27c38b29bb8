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
--
-- An entry may also have a label in '\0b<id>', the roster of its place in '\0m<id>', and in '\0t<id>' its
-- depth in a chain of tokens.

local NEVER = 1e14

local micros = clock()
local now = (micros - micros % 1000) / 1000

-- lock.writes[field] is a field's new value, or false to remove it.
local function get(lock, field)
  local value = lock.writes[field]
  if value == nil then return redis.call('HGET', lock.key, field) end
  return value
end

-- Terms are what the outermost acquisition asked for: '<lease>,<limit>,<maxHold>,<minHold>'.
-- Whoever changes an entry sets its dirty flag. next remembers its link, once that has been read.
local function newEntry(id, owner, terms)
  local lease, limit, maxHold, minHold = terms:match('^(%d+),(%d+),(%d+),(%d+)$')
  return {
    id = id, owner = owner, terms = terms, lease = lease, limit = limit,
    maxHold = maxHold ~= '0' and maxHold + 0, minHold = minHold ~= '0' and minHold + 0,
    ends = 0, since = '0', fence = '0', count = 0, seq = '0', remoteReleases = '0', next = false, dirty = false,
  }
end

local function entry(lock, id)
  local e = id ~= '' and lock.entries[id]
  if e ~= nil then return e end
  local stored = redis.call('HGET', lock.key, '\0e' .. id)
  if not stored then return false end
  local ends, since, fence, count, seq, remoteReleases, terms, ownerAt =
    stored:match('^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) ()')
  e = newEntry(id, stored:sub(ownerAt), terms)
  e.ends, e.since, e.fence, e.count, e.seq, e.remoteReleases = ends + 0, since, fence, count + 0, seq, remoteReleases
  -- A MinHold can put ends after the lease. See extend.
  e.leaseEnds = e.minHold and tonumber(redis.call('HGET', lock.key, '\0l' .. id) or '')
  lock.entries[id] = e
  return e
end

local function after(lock, e)
  if e.id == lock.last then return '' end
  e.next = e.next or get(lock, '\0n' .. e.id)
  return e.next
end

-- Makes two ids neighbours.
local function chain(lock, left, right)
  if left == '' then lock.first = right end
  if right == '' then lock.last = left end
  if left ~= '' and right ~= '' then
    lock.writes['\0n' .. left], lock.writes['\0p' .. right] = right, left
    if lock.entries[left] then lock.entries[left].next = right end
  end
  lock.changed = true
end

-- Puts a new entry behind the id left, which is '' for the front. With no left, it goes at the end.
local function insert(lock, e, left)
  local right = not left and '' or left == '' and lock.first or after(lock, entry(lock, left))
  lock.entries[e.id], e.dirty = e, true
  chain(lock, left or lock.last, e.id)
  chain(lock, e.id, right)
end

-- Returns the id that was before the entry.
local function unlink(lock, e)
  local id, writes = e.id, lock.writes
  local left, right = id == lock.first and '' or get(lock, '\0p' .. id), after(lock, e)
  chain(lock, left, right)
  if lock.head == id then lock.head = right end
  if lock.cursor == id then lock.cursor = right end
  lock.entries[id], writes['\0e' .. id], writes['\0p' .. id], writes['\0n' .. id] = false, false, false, false
  if e.leaseEnds then writes['\0l' .. id] = false end
  return left
end

-- A key that this format does not describe sets lock.foreign to its TTL and its type.
local function load(key)
  local header = redis.pcall('HGET', key, '') or ''
  if header.err and not header.err:find('WRONGTYPE') then error(header, 0) end
  if header.err then header = '' end
  local holders, limit, soonest, heldUntil, lineUntil, first, head, last, cursor =
    header:match('^1%+ (%d+) (%d+) (%d+) (%d+) (%d+) (%S*) (%S*) (%S*) (%S*)$')
  local lock = {
    key = key, entries = {}, changed = false, stored = true,
    writes = { _ = nil, _ = nil, _ = nil, _ = nil, _ = nil }, -- room for eight, since growing is dear
    first = first or '', head = head or '', last = last or '', cursor = cursor or '',
    holders = (holders or 0) + 0, limit = limit or '0', soonest = (soonest or NEVER) + 0,
    heldUntil = (heldUntil or 0) + 0, lineUntil = (lineUntil or 0) + 0,
  }
  if holders then
    lock.expires = math.max(lock.heldUntil, lock.lineUntil)
    return lock
  end

  local ttl = redis.call('PTTL', key)
  local seq, receipt = header:match('^2 (%d+) (.*)')
  local id, fence, lease, compactLimit = (receipt or header):match('^1 (%S+) (%d+) (%d+) (%d+)$')
  local fields = id and redis.call('HKEYS', key)
  local owner = fields and (fields[1] == '' and fields[2] or fields[1])
  local count = owner and (not seq and 1 or tonumber(redis.call('HGET', key, owner) or ''))
  if ttl == -2 or id and not count and redis.call('EXISTS', key) == 0 then -- on miniredis a key can expire in mid-script
    lock.stored = false
  elseif ttl == -1 or not count then
    lock.foreign = string.format('%d %s', ttl, redis.call('TYPE', key).ok)
  else -- a compact lock becomes the list that it stands for
    local e = newEntry(id, owner, lease .. ',' .. compactLimit .. ',0,0')
    insert(lock, e)
    -- The clock is read after PTTL, so that this is never before the real expiry.
    e.fence, e.count, e.seq, e.ends = fence, count, seq or '0', math.floor(clock() / 1000) + ttl
    lock.writes['\0o' .. owner] = id
    lock.holders, lock.limit, lock.soonest, lock.heldUntil = 1, compactLimit, e.ends, e.ends
    lock.changed = false -- an operation that only looks leaves the lock compact
  end
  return lock
end

local function save(lock)
  local key, call, format = lock.key, redis.call, string.format
  local heldUntil, lineUntil = lock.heldUntil, lock.head == '' and 0 or lock.lineUntil
  local expires = heldUntil > lineUntil and heldUntil or lineUntil
  if expires <= now then return deleteLocks({ key }) end

  local set, setCount = {
    '', format('1+ %d %s %d %d %d ', lock.holders, lock.limit, lock.soonest, heldUntil, lineUntil)
      .. lock.first .. ' ' .. lock.head .. ' ' .. lock.last .. ' ' .. lock.cursor,
    false, false, false, false, false, false, -- room for the usual fields
  }, 2
  local writes, removed, removedCount = lock.writes, nil, 0
  for id, e in pairs(lock.entries) do
    if not e then
      removed = removed or { false, false, false, false, false, false, false, false }
      removed[removedCount + 1], removed[removedCount + 2], removed[removedCount + 3] = '\0b' .. id, '\0m' .. id, '\0t' .. id
      removedCount = removedCount + 3
    elseif e.dirty then
      writes['\0e' .. id] = format('%d ', e.ends) .. e.since .. ' ' .. e.fence .. format(' %d ', e.count)
        .. e.seq .. ' ' .. e.remoteReleases .. ' ' .. e.terms .. ' ' .. e.owner
    end
  end
  for field, value in pairs(writes) do
    if value then
      set[setCount + 1], set[setCount + 2], setCount = field, value, setCount + 2
    else
      removed, removedCount = removed or { false, false, false, false, false }, removedCount + 1
      removed[removedCount] = field
    end
  end

  -- Out of memory, Redis refuses HSET and SET only as a script's first write. So another write goes
  -- first. A lock's header is never among the removed fields, so its key outlives the HDEL.
  local ttl = format('%d', expires - now)
  local hasTTL = removed and expires == lock.expires or lock.stored and call('PEXPIRE', key, ttl) == 1
  if lock.evicted and not lock.stored then call('DEL', key) end
  for from = 1, removedCount, 1000 do -- unpack is limited by Lua's stack
    call('HDEL', key, unpack(removed, from, math.min(from + 999, removedCount)))
  end
  if lock.newFence then call('SET', FENCE_KEY, lastFenceText) end
  for from = 1, setCount, 1000 do
    call('HSET', key, unpack(set, from, math.min(from + 999, setCount)))
  end
  if not hasTTL then expireNewKey(key, ttl) end
end
