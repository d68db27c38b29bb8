-- Operations that read.

-- newest: finds an owner's newest hold. The subject is the owner.
-- result  'found <drops> <receipt>' or 'gone'
if verbs.newest then
  function verbs.newest(lock, owner)
    local e = holderByOwner(lock, owner)
    return e and 'found ' .. e.drops .. ' ' .. receiptOf(e) or 'gone'
  end
end

-- inspect: lists the live entries, holders first.
-- result  'entries ', then '<fence> <count> <ttl> <limit> <owner's length> <owner>' for each;
--         or 'foreign <ttl> <type>'
if verbs.inspect then
  function verbs.inspect(lock)
    local parts, id = { 'entries ' }, lock.first
    while id ~= '' do
      local e = entry(lock, id)
      if e.ends > now then
        parts[#parts + 1] = format('%s %d %d %s %d ', e.fence, e.count, e.ends - now, e.terms.limit, #e.owner) .. e.owner
      end
      id = after(lock, id)
    end
    return table.concat(parts)
  end
end
