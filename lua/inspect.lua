-- Operations that read.

-- newest: finds an owner's newest hold. The subject is the owner.
-- result  'found <drops> <receipt>' or 'gone'
function verbs.newest(lock, owner)
  local e = holderByOwner(lock, owner)
  return e and format('found %d ', e.drops) .. receiptOf(e) or 'gone'
end

-- inspect: lists the live entries, holders first.
-- result  'entries ', then '<fence> <count> <ttl> <limit> <owner's length> <owner>' for each;
--         or 'foreign <ttl> <type>'
function verbs.inspect(lock)
  local parts = { 'entries ' }
  local e = entry(lock, lock.first)
  while e do
    if e.ends > now then
      parts[#parts + 1] = format('%s %d %d %s %d ', e.fence, e.count, e.ends - now, e.terms.limit, #e.owner) .. e.owner
    end
    e = entry(lock, e.next)
  end
  return table.concat(parts)
end
