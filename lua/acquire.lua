-- acquire: takes the lock, re-enters it by owner, joins the line, or renews a place in it.
--
-- subject     the acquisition's id, and its owner
-- parameters  '<terms> <seq> <wait>': seq numbers the acquisition's requests; wait is 1 to queue
-- result      'granted <ttl> <count> <receipt>', or only the receipt from thin.lua;
--             'waiting <sleep>'; 'busy'; 'again'; 'upgrade'; 'foreign <ttl> <type>'

if verbs.acquire then
  local PLACE = 3000 -- how long a place in line lasts; placeLease in wait.go is the same

  -- Always writes, because WAIT confirms nothing after a script that only read.
  local function granted(lock, e)
    local ttl = leaseLeft(e)
    if ttl <= 0 then return 'busy' end
    setEnd(lock, e, math.max(e.ends, now + ttl))
    return string.format('granted %d %d ', ttl, setCount(lock, e, math.max(e.count, 1))) .. receiptOf(e)
  end

  function verbs.acquire(lock, id, parameters, owner)
    local terms, seq, wait = parameters:match('^(%S+) (%d+) (%d)$')

    local e = entry(lock, id)
    if e and e.fence ~= '0' then
      -- With a count of 0 this is a stray copy, after a release within MinHold.
      if e.ends > now then return e.count > 0 and granted(lock, e) or 'busy' end
      retire(lock, e)
      e = false
    end

    local renewing = e
    e = e or newEntry(id, owner, terms)

    local twin = holderByOwner(lock, owner)
    if twin == nil then return 'again' end
    if twin and leaseLeft(twin) > 0 then
      if renewing then unlink(lock, e) end
      if e.limit + 0 < twin.limit + 0 then return 'upgrade' end
      if get(lock, owner) + 0 >= 10000 then return 'error the depth of nesting is limited to 10000' end
      e = newEntry(id, owner, twin.terms)
      insert(lock, e, twin)
      e.fence, e.since, lock.writes['\0o' .. owner] = twin.fence, twin.since, id
      return granted(lock, e)
    end

    if wait == '0' then
      settle(lock)
      if lock.head ~= '' or not fits(lock, e) then return lock.unfinished and 'again' or 'busy' end
    end
    if not renewing then insert(lock, e) end
    if not renewing or seq + 0 > e.seq + 0 then e.seq = seq end
    if lock.head == '' then lock.head = id end
    e.ends, e.dirty, lock.lineUntil, lock.changed = now + PLACE, true, now + PLACE, true
    settle(lock, e, renewing)
    if e.fence ~= '0' then return granted(lock, e) end
    if wait == '0' then
      unlink(lock, e)
      return twin and 'busy' or 'again'
    end

    -- It may sleep until the lock could become its without anybody telling it.
    local wake = lock.soonest
    if wake < now + POLL and lock.head ~= id then wake = math.max(wake, entry(lock, lock.head).ends) end
    return string.format('waiting %d', lock.unfinished or math.max(0, math.min(wake - now + 1, POLL)))
  end
end
