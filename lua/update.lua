-- What a holder says while it holds. check only looks. count stores the hold count, after a re-entry
-- or the release of an inner level. renew stores it too, and extends the lease. name is any of those
-- from a holder of a shared place, and first makes the entry that holder's.
--
-- subject     the hold's receipt; for count and name, its owner too
-- parameters  '<lease> <seq> <count> <remote releases> <minHold> <form>'. A lease of 0 renews nothing.
--             The count is stored only if seq is new and the holder knows of every level that its owner
--             has released elsewhere. minHold is 1 once the caller has the hold and asked for MinHold.
--             The form of name is 1 to keep the entry sealed and 2 to open it. 3 rules out format 2.
-- result      'held <ttl> <owner's count> <remote releases>', with ' list' after it unless compact.lua
--             answered; 'gone'; 'gone revoked'; or 'evicted' to ask for a restore

local update

if verbs.check or verbs.count or verbs.renew or verbs.name or verbs.restore or verbs.downgrade then
  -- Returns false if somebody else has re-entered under the owner that the entry had.
  local function rename(lock, e, fence, owner, open)
    if e.fence ~= fence or e.owner ~= owner then
      if after(lock, e) ~= lock.head or e.id ~= lock.first then return false end
      lock.writes[e.owner], lock.writes['\0o' .. e.owner] = false, false
      lock.writes[owner], e.since = '1', string.format('%d', now)
      e.owner, e.fence, e.count, e.seq, e.remoteReleases, e.dirty, lock.changed = owner, fence, 1, '0', '0', true, true
    end
    if open and not get(lock, '\0o' .. owner) then lock.writes['\0o' .. owner], lock.changed = e.id, true end
    return true
  end

  function update(lock, receipt, parameters, owner, verb)
    local lease, seq, count, remoteReleases, minHold, form = parameters:match('^(%d+) (%d+) (%d+) (%d+) (%d) (%d)')
    local naming = form == '1' or form == '2'
    local e, standIn = holderByReceipt(lock, receipt, naming)
    if not e then return standIn and 'evicted' or 'gone' end
    if verb ~= 'count' and isRevoked(lock, e) then return 'gone revoked' end

    local current = verb ~= 'check'
    if naming then
      local fence = receipt:match('^1 %S+ (%d+)')
      current = fence + 0 >= e.fence + 0 -- a holder that has passed the lock on may still renew it
      if current and not rename(lock, e, fence, owner, form == '2') then return 'gone' end
    end
    if current and seq + 0 > e.seq + 0 and remoteReleases + 0 >= e.remoteReleases + 0 then
      e.seq, e.remoteReleases, e.dirty, lock.changed = seq, remoteReleases, true, true
    else
      count, lock.checked = e.count, true
    end
    local total, ttl = setCount(lock, e, count + 0), 0

    if lease ~= '0' or verb == 'restore' then
      ttl = math.max(0, leaseLeft(e))
      extend(lock, e, now + ttl, minHold == '1')
      if lock.limit ~= '0' then advanceLine(lock) end -- so a lock that is never idle sheds its dead
    end
    return string.format('held %d %d ', ttl, total) .. e.remoteReleases .. ' list'
  end
  verbs.check, verbs.count, verbs.renew, verbs.name = update, update, update, update

  -- downgrade: makes an exclusive hold shared. It answers 'upgrade' if its owner has another level.
  function verbs.downgrade(lock, receipt, parameters)
    advanceLine(lock) -- a level whose process has died does not count
    local e = holderByReceipt(lock, receipt)
    if e and e.limit == '0' then
      if e.id ~= lock.first or after(lock, e) ~= lock.head then return 'upgrade' end
      e.terms, e.limit, lock.limit = e.terms:gsub(',0,', ',' .. SHARED .. ',', 1), SHARED, SHARED
      e.dirty, lock.changed = true, true
      advanceLine(lock)
    end
    return update(lock, receipt, parameters, nil, 'downgrade')
  end
end
