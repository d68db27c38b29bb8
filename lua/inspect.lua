-- Operations that read.

-- newest: finds an owner's newest hold. The subject is the owner.
-- result  'found <drops> <receipt>' or 'gone'
if verbs.newest then
  function verbs.newest(lock, owner)
    local e = holderByOwner(lock, owner)
    return e and 'found ' .. e.drops .. ' ' .. receiptOf(e) or 'gone'
  end
end

-- inspect: lists the live entries, holders first, a page at a time.
--
-- subject     the bookmark that the last page ended with, or ''
-- parameters  the most entries in a page
-- result      'entries <bookmark> ', then '<fence> <count> <ttl> <limit> <owner's length> <owner>'
--             for each, where the last page's bookmark is empty; 'gone' if the bookmark's entry has
--             left or been granted since; 'again'; or 'foreign <ttl> <type>'
if verbs.inspect then
  function verbs.inspect(lock, bookmark, size)
    if ration <= 0 then return 'again' end
    local fence, id = bookmark:match('^(%d+),(.+)$')
    local e = entry(lock, id or lock.first)
    if id and not (e and e.fence == fence) then return 'gone' end

    local parts = { false }
    for _ = 1, size + 0 do
      if not e then break end
      if e.ends > now then
        local numbers = string.format('%s %d %d %s %d ', e.fence, e.count, e.ends - now, e.limit, #e.owner)
        parts[#parts + 1] = numbers .. e.owner
      end
      e = entry(lock, after(lock, e))
      ration = ration - 0.6 -- so a full page is the call's last
    end
    parts[1] = 'entries ' .. (e and e.fence .. ',' .. e.id or '') .. ' '
    local page = table.concat(parts)
    return '$' .. #page .. ' ' .. page
  end
end
