-- Operations that read.

-- newest: finds an owner's newest hold. The subject is the owner.
-- result  'found <remote releases> <receipt>', 'gone' or 'again'
if verbs.newest then
  function verbs.newest(lock, owner)
    local e = holderByOwner(lock, owner)
    if e == nil then return 'again' end
    return e and 'found ' .. e.remoteReleases .. ' ' .. receiptOf(e) or 'gone'
  end
end

-- inspect: lists the live entries, holders first, a page at a time.
--
-- subject  '<size> <bookmark>': the most entries to list, and what the last page ended with, if any.
--          As a parameter, the size would decide the order of operations, and so who gets 'again'.
-- result   'entries <bookmark> ', then '<fence> <count> <ttl> <limit> <owner's length> <owner>' for
--          each, where the last page's bookmark is empty; 'gone' if the bookmark's entry has changed;
--          'again'; or 'foreign <ttl> <type>'
if verbs.inspect then
  -- An entry that has been granted, or has joined the line anew, is no longer where it was.
  local function bookmarkOf(e) return e and e.fence .. string.format(',%d,', e.ends) .. e.id or '' end

  function verbs.inspect(lock, subject)
    if budget < 1 then return 'again' end
    local size, bookmark = subject:match('^(%d+) (.*)$')
    local e = entry(lock, bookmark:match('[^,]+$') or lock.first)
    if bookmark ~= '' and bookmark ~= bookmarkOf(e) then return 'gone' end

    local parts = { false }
    for _ = 1, size + 0 do
      if not e then break end
      if e.ends > now then
        local numbers = string.format('%s %d %d %s %d ', e.fence, isLive(e) and e.count or 0, e.ends - now, e.limit, #e.owner)
        parts[#parts + 1] = numbers .. e.owner
      end
      e = entry(lock, after(lock, e))
      budget = budget - 0.6 -- so a full page is the call's last
    end
    parts[1] = 'entries ' .. bookmarkOf(e) .. ' '
    local page = table.concat(parts)
    return '$' .. #page .. ' ' .. page
  end
end
