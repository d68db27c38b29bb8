-- keep: renews a hold and records its count. Re-entry and an inner release are both a new count.
--
-- subject     the hold's receipt
-- parameters  '<lease> <seq> <count> <drops> <minHold>': a lease of 0 renews nothing; the count is
--             stored only if seq is new and the holder knows of every level that was dropped
--             elsewhere; minHold is 1 once the caller has the hold and asked for MinHold
-- result      'kept <ttl> <owner's count> <drops>' or 'gone'

if verbs.keep then
  function verbs.keep(lock, receipt, parameters)
    local e = holderByReceipt(lock, receipt)
    if not e then return 'gone' end

    local lease, seq, count, drops, minHold = parameters:match('^(%d+) (%d+) (%d+) (%d+) (%d)$')
    if seq + 0 > e.seq + 0 and drops + 0 >= e.drops + 0 then
      e.seq, e.drops, e.dirty, lock.changed = seq, drops, true, true
    else
      count = e.count
    end
    local total, ttl = setCount(lock, e, count + 0), 0

    if lease ~= '0' then
      ttl = math.max(0, leaseLeft(e))
      -- MinHold starts to count only here, so a grant that nobody received ends with its lease.
      local floor = minHold == '1' and e.minHold and e.since + e.minHold or 0
      setEnd(lock, e, math.max(e.ends, now + ttl, floor))
      if lock.limit ~= '0' then settle(lock) end -- a lock that is never idle sheds its dead
    end
    return string.format('kept %d %d ', ttl, total) .. e.drops
  end
end
