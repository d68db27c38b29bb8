-- What a holder says while it holds. check only looks. count stores the hold count, after a re-entry
-- or the release of an inner level. renew stores it too, and extends the lease.
--
-- subject     the hold's receipt
-- parameters  '<lease> <seq> <count> <remote releases> <minHold>'. The lease is 0 except for renew. The
--             count is stored only if seq is new and the holder knows of every level that its owner has
--             released elsewhere. minHold is 1 once the caller has the hold and asked for MinHold.
-- result      'held <ttl> <owner's count> <remote releases>', 'gone', or 'evicted' to ask for a restore

local update

if verbs.check or verbs.count or verbs.renew or verbs.restore then
  function update(lock, receipt, parameters, _, verb)
    local e, standIn = holderByReceipt(lock, receipt)
    if not e then return standIn and 'evicted' or 'gone' end
    if verb ~= 'count' and (get(lock, '\0r') or 0) + 0 >= e.fence + 0 then return 'gone' end -- see revoke

    local lease, seq, count, remoteReleases, minHold = parameters:match('^(%d+) (%d+) (%d+) (%d+) (%d)')
    if verb ~= 'check' and seq + 0 > e.seq + 0 and remoteReleases + 0 >= e.remoteReleases + 0 then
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
    return string.format('held %d %d ', ttl, total) .. e.remoteReleases
  end
  verbs.check, verbs.count, verbs.renew = update, update, update
end
