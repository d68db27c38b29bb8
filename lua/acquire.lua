-- acquire: takes the lock, re-enters it by owner, joins the line, or renews a place in it.
--
-- subject     the acquisition's id, and its owner
-- parameters  '<terms> <seq> <wait>': seq numbers the acquisition's requests; wait is 1 to queue
-- result      'granted <ttl> <count> <receipt>', or only the receipt from thin.lua;
--             'waiting <sleep>'; 'busy'; 'again'; 'upgrade'; 'foreign <ttl> <type>'

local function joinOwner(lock, id, twin)
  local e = newEntry(id, twin.owner, twin.terms)
  e.fence, e.since = twin.fence, twin.since
  insertAfter(lock, twin, e)
  setCount(lock, e, 1)
  put(lock, INDEX .. e.owner, id)
  return e
end

local function joinLine(lock, e)
  insertAfter(lock, entry(lock, lock.last), e)
  if lock.head == NONE then lock.head = e.id end
  return e
end

-- Always writes, because WAIT confirms nothing after a script that only read.
local function granted(lock, e)
  local ttl = leaseLeft(e)
  if ttl <= 0 then return 'busy' end
  setEnd(lock, e, math.max(e.ends, now + ttl))
  return format('granted %d %d ', ttl, countOf(lock, e.owner)) .. receiptOf(e)
end

function verbs.acquire(lock, id, parameters, owner)
  local text, seq, wait = match(parameters, '^(%S+) (%d+) (%d)$')
  local terms = termsOf(text)

  local e = entry(lock, id)
  if e and e.fence ~= WAITING then
    if isLive(e) then return granted(lock, e) end
    if e.ends > now then return 'busy' end -- a stray copy, after a release within MinHold
    retire(lock, e)
    e = false
  end

  local twin = holderByOwner(lock, owner)
  if twin and leaseLeft(twin) > 0 then
    if e then unlink(lock, e) end
    if tonumber(terms.limit) < tonumber(twin.terms.limit) then return 'upgrade' end
    return granted(lock, joinOwner(lock, id, twin))
  end

  if wait == '0' then
    settle(lock, true)
    if lock.head ~= NONE or not fits(lock, terms) then return lock.unfinished and 'again' or 'busy' end
  end
  e = e or joinLine(lock, newEntry(id, owner, terms))
  e.ends, e.seq = now + PLACE, math.max(e.seq, tonumber(seq))
  lock.lineUntil = e.ends
  touch(lock, e)
  settle(lock, e)
  if e.fence ~= WAITING then return granted(lock, e) end
  if wait == '1' then return format('waiting %d', sleepFor(lock, e)) end
  unlink(lock, e)
  return twin and 'busy' or 'again'
end
