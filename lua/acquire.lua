-- acquire: takes the lock, re-enters it by owner, joins the line, or renews a place in it.
--
-- subject     the acquisition's id, and its owner
-- parameters  '<terms> <seq> <wait>': seq numbers the acquisition's requests; wait is 1 to queue
-- result      'granted <ttl> <count> <receipt>', or only the receipt from compact.lua;
--             'waiting <sleep>'; 'busy <the oldest holder's age>'; 'again'; 'upgrade'; 'deep';
--             'foreign <ttl> <type>'; 'evicted' if its grant was; 'quiet <sleep>' (see ledger.lua)

if verbs.acquire then
  local function busy(lock)
    local oldest = entry(lock, lock.first)
    return string.format('busy %d', oldest and math.max(0, now - oldest.fence / 1000) or now)
  end

  -- Always writes, because WAIT confirms nothing after a script that only read.
  local function granted(lock, e)
    local ttl = leaseLeft(e)
    if ttl <= 0 then return busy(lock) end
    extend(lock, e, now + ttl)
    return string.format('granted %d %d ', ttl, setCount(lock, e, math.max(e.count, 1))) .. receiptOf(e)
  end

  function verbs.acquire(lock, id, parameters, owner)
    if quietLeft then return string.format('quiet %d', quietLeft + 1) end
    local terms, seq, wait = parameters:match('^(%S+) (%d+) (%d)$')

    local e = entry(lock, id)
    if e and e.fence ~= '0' then
      if e.fence == '1' and e.ends > now then return 'evicted' end
      -- If it is not live, this request is a late copy, and only its MinHold keeps the entry.
      if e.ends > now then return isLive(e) and granted(lock, e) or busy(lock) end
      retire(lock, e)
      e = false
    end

    local renewing = e
    e = e or newEntry(id, owner, terms)

    local sameOwner = holderByOwner(lock, owner)
    if sameOwner == nil then return 'again' end
    if sameOwner and leaseLeft(sameOwner) > 0 then
      if renewing then unlink(lock, e) end
      if e.limit + 0 < sameOwner.limit + 0 then return 'upgrade' end
      if get(lock, owner) + 0 >= MAX_DEPTH then return 'deep' end
      e = newEntry(id, owner, sameOwner.terms)
      insert(lock, e, sameOwner.id)
      e.fence, e.since, lock.writes['\0o' .. owner] = sameOwner.fence, sameOwner.since, id
      return granted(lock, e)
    end

    if wait == '0' then
      advanceLine(lock)
      if lock.head ~= '' or not fits(lock, e) then return lock.resumeIn and 'again' or busy(lock) end
    end
    if not renewing then insert(lock, e) end
    if not renewing or seq + 0 > e.seq + 0 then e.seq = seq end
    if lock.head == '' then lock.head = id end
    e.ends, e.dirty, lock.lineUntil, lock.changed = now + PLACE_LEASE, true, now + PLACE_LEASE, true
    advanceLine(lock, e, renewing)
    if e.fence ~= '0' then return granted(lock, e) end
    if wait == '0' then
      unlink(lock, e)
      return sameOwner and busy(lock) or 'again'
    end

    -- It may sleep until the lock could become its without anybody telling it.
    local wake = lock.soonest
    if wake < now + LONGEST_SLEEP and lock.head ~= id then wake = math.max(wake, entry(lock, lock.head).ends) end
    return string.format('waiting %d', lock.resumeIn or math.max(0, math.min(wake - now + 1, LONGEST_SLEEP)))
  end
end
