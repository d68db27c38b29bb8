-- restore: puts a hold back with its fence, and then does what update.lua describes.
--
-- subject     the hold's receipt, and its owner
-- parameters  those of update.lua, and then '<forgotten> <maxHold>,<minHold> <token> <label>'. forgotten
--             is 1 while the server recovers. Otherwise only a hold that has a stand-in is put back.
-- result      as in update.lua; 'again'; or 'busy 0' if a newer grant is in the way

if verbs.restore then
  -- Removes the holders that cannot be there beside e. Older ones have come back from a snapshot.
  local function clearWay(lock, e)
    while lock.holders > 0 do
      local other = holderByOwner(lock, e.owner)
      if other == nil then return 'again' end
      if other and other.fence == e.fence then return end
      if not other and sameKind(e.limit, lock.limit) then return end
      other = other or entry(lock, lock.first)
      if not other or other.fence == '0' then return end
      if other.ends > now and other.fence + 0 > e.fence + 0 then return 'busy 0' end
      if not spend(lock, 1) then return 'again' end
      retire(lock, other)
    end
  end

  function verbs.restore(lock, receipt, parameters, owner)
    local form, forgotten, holdLimits, token, label = parameters:match('^%d+ %d+ %d+ %d+ %d (%d) (%d) (%S+) (%S+) (.*)$')
    local e, standIn = holderByReceipt(lock, receipt, form == '1' or form == '2')
    if not e then
      local id, fence, lease, limit = receipt:match('^1 (%S+) (%d+) (%d+) (%d+)$')
      if not standIn and forgotten == '0' then return 'gone' end

      if holderByOwner(lock, owner) == nil then return 'again' end
      local stale = entry(lock, id)
      if stale then retire(lock, stale) end
      e = newEntry(id, owner, lease .. ',' .. limit .. ',' .. holdLimits)
      -- A fence is the time of its grant, unless the clock has gone back.
      e.fence, e.since = fence, string.format('%d', math.min(now, math.floor(fence / 1000)))
      local obstacle = not standIn and clearWay(lock, e)
      if obstacle then return obstacle end

      local sameOwner = holderByOwner(lock, owner)
      insert(lock, e, sameOwner and sameOwner.id or lastHolder(lock))
      if not sameOwner then addHolder(lock, e) end
      if e.limit == '0' then lock.limit = '0' end -- its caller may have come back shared, from a downgrade that failed
      if form ~= '1' then lock.writes['\0o' .. owner] = id end
      annotate(lock, id, token, label)
      setCount(lock, e, 1)
      setEnd(lock, e, now + 1)
    end
    return update(lock, receipt, parameters, owner, 'restore')
  end
end
