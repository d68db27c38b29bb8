-- acquire: takes the lock, re-enters it by owner, joins the line, or renews a place in it.
--
-- subject     the acquisition's id, and its owner
-- parameters  '<terms> <seq> <wait>', and perhaps ' <token> <label>'. seq numbers the acquisition's
--             requests. wait is 0 to try once, 1 to join the line, and 2 to join at its front. token is
--             '<id>,<fence>,<depth>' to re-enter that grant or nothing, or else '-'. depth is 1 for a
--             callee, 2 for a callee's callee, and so on.
-- result      'granted <ttl> <count> <receipt>', where a '+' before the receipt means that fences are
--             reserved; only the receipt, from compact.lua; 'waiting <sleep> <1 if it has just joined>';
--             'busy <the oldest holder's age>'; 'again'; 'upgrade'; 'deep'; 'foreign <ttl> <type>';
--             'evicted' if its grant was evicted or revoked; 'quiet <sleep>' (see ledger.lua); for a token,
--             'turn' or 'gone'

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
    if e.sealed == nil then e.sealed = not get(lock, '\0o' .. e.owner) end
    local count = setCount(lock, e, math.max(e.count, 1))
    return string.format(e.sealed and 'granted %d %d +' or 'granted %d %d ', ttl, count) .. receiptOf(e)
  end

  -- Whether a callee at depth or deeper is inside. newest is the last of its owner's entries.
  local function turnIsTaken(lock, newest, depth)
    local e = entry(lock, lock.first)
    while e and e.fence == STAND_IN_FENCE do -- a stand-in may be such a callee's
      if e.ends > now then return true end
      e = entry(lock, after(lock, e))
    end
    e = newest
    while e and e.owner == newest.owner do
      if isLive(e) and (get(lock, '\0t' .. e.id) or 0) + 0 >= depth then return true end
      e = e.id ~= lock.first and entry(lock, get(lock, '\0p' .. e.id))
    end
  end

  -- Returns why a token lets nobody in now, if that is so.
  local function tokenRefusal(lock, token, newest)
    local id, fence, depth = token:match('^(.+),(%d+),(%d+)$')
    local maker, standIn = holderByReceipt(lock, '1 ' .. id .. ' ' .. fence)
    if standIn then return 'turn' end
    if not (maker and newest) or maker.owner ~= newest.owner or isRevoked(lock, maker) then return 'gone' end
    if leaseLeft(maker) <= 0 or leaseLeft(newest) <= 0 then return 'gone' end
    if lock.limit ~= SHARED and turnIsTaken(lock, newest, depth + 0) then return 'turn' end
  end

  function verbs.acquire(lock, id, parameters, owner)
    if quietLeft then return string.format('quiet %d', quietLeft + 1) end
    local terms, seq, wait, token, label = parameters:match('^(%S+) (%d+) (%d) ?(%S*) ?(.*)$')

    local e = entry(lock, id)
    if e and e.fence ~= '0' then
      if e.ends > now and (e.fence == STAND_IN_FENCE or isRevoked(lock, e)) then return 'evicted' end
      -- If it is not live, this request is a late copy, and only its MinHold keeps the entry.
      if e.ends > now then return isLive(e) and granted(lock, e) or busy(lock) end
      retire(lock, e)
      e = false
    end

    local renewing = e
    e = e or newEntry(id, owner, terms)

    local sameOwner = holderByOwner(lock, owner)
    if sameOwner == nil then return 'again' end
    local refusal = #token > 1 and tokenRefusal(lock, token, sameOwner)
    if refusal then return refusal end
    if sameOwner and leaseLeft(sameOwner) > 0 and not isRevoked(lock, sameOwner) then
      if renewing then unlink(lock, e) end
      if e.limit + 0 < sameOwner.limit + 0 then return 'upgrade' end
      if get(lock, owner) + 0 >= MAX_DEPTH then return 'deep' end
      e = newEntry(id, owner, sameOwner.terms)
      insert(lock, e, sameOwner.id)
      e.fence, e.since, lock.writes['\0o' .. owner] = sameOwner.fence, sameOwner.since, id
      annotate(lock, id, token, label)
      return granted(lock, e)
    end

    if wait == '0' then
      advanceLine(lock)
      if lock.head ~= '' or not fits(lock, e) then return lock.resumeIn and 'again' or busy(lock) end
    end
    if not renewing then
      insert(lock, e, wait == '2' and lastHolder(lock) or nil)
      annotate(lock, id, token, label)
      e.since = string.format('%d', now)
      if wait == '2' then
        if lock.cursor == lock.head then lock.cursor = lock.cursor ~= '' and id or '' end
        lock.head = id
      end
    end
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
    local sleep = lock.resumeIn or math.max(0, math.min(wake - now + 1, LONGEST_SLEEP))
    return string.format('waiting %d %d', sleep, renewing and 0 or 1)
  end
end

-- roster: stores who waits in a place and what they hold, for inspect. The script does not read it.
--
-- subject     the place's id
-- parameters  '<age> <members>': how long ago the first of them began to wait
-- result      'ok' or 'gone'
if verbs.roster then
  function verbs.roster(lock, id, parameters)
    local e = entry(lock, id)
    if not e then return 'gone' end
    local age, members = parameters:match('^(%d+) (.*)$')
    lock.writes['\0m' .. id], lock.changed = string.format('%d ', now - age) .. members, true
    return 'ok'
  end
end
