-- Operations that read.

-- newest: finds an owner's newest hold. The subject is the owner.
-- result  'found <remote releases> <receipt>', 'gone' or 'again'
if verbs.newest then
  function verbs.newest(lock, owner)
    local e = holderByOwner(lock, owner)
    -- The holder of an evicted lock puts it back within a second.
    if e == nil or not e and (entry(lock, lock.first) or {}).fence == STAND_IN_FENCE then return 'again' end
    return e and 'found ' .. e.remoteReleases .. ' ' .. receiptOf(e) or 'gone'
  end
end

-- inspect: lists the live entries, holders first, a page at a time.
--
-- subject  '<size> <bookmark>': the most entries to list, and what the last page ended with, if any.
--          As a parameter, the size would decide the order of operations, and so who gets 'again'.
-- result   'entries <bookmark> <now> ' and then the entries, where the last page's bookmark is empty; 'gone' if
--          the bookmark's entry has changed; 'again'; or 'foreign <ttl> <type>'
-- entry    '<id> <fence> <count> <ttl> <limit> <since> <1 if it has a MaxHold> ', and then its owner, its
--          label and its roster, each as '<length> <bytes>'
if verbs.inspect then
  -- An entry that has been granted, or has joined the line anew, is no longer where it was.
  local function bookmarkOf(e) return e and e.fence .. string.format(',%d,', e.ends) .. e.id or '' end

  function verbs.inspect(lock, subject)
    if budget < 1 then return 'again' end
    local size, bookmark = subject:match('^(%d+) (.*)$')
    local e = entry(lock, bookmark:match('[^,]+$') or lock.first)
    if bookmark ~= '' and bookmark ~= bookmarkOf(e) then return 'gone' end

    local parts, bytes = { false }, 0
    for _ = 1, size + 0 do
      if not e or bytes > size * 1000 then break end
      if e.ends > now then
        local label = e.id:byte(-1) == LABEL_MARK and get(lock, '\0b' .. e.id) or ''
        -- Only a place in line, or a sealed holder, has others waiting in it.
        local roster = (e.fence == '0' or e.id:byte(-1) == SHARE_MARK and not get(lock, '\0o' .. e.owner))
          and get(lock, '\0m' .. e.id) or ''
        parts[#parts + 1] = e.id .. string.format(' %s %d %d %s %s %d %d ', e.fence, isLive(e) and e.count or 0,
          e.ends - now, e.limit, e.since, e.maxHold and 1 or 0, #e.owner)
          .. e.owner .. #label .. ' ' .. label .. #roster .. ' ' .. roster
        bytes = bytes + #roster
      end
      e = entry(lock, after(lock, e))
      budget = budget - 0.6 -- so a full page is the call's last
    end
    parts[1] = 'entries ' .. bookmarkOf(e) .. string.format(' %d ', now)
    local page = table.concat(parts)
    return '$' .. #page .. ' ' .. page
  end
end
