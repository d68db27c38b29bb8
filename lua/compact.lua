-- A receipt names one grant: '1 <id> <fence> <lease> <limit>'. The 1 is the format version.
--
-- A lock with one holder and nobody waiting is stored compact. Its header, which is the field with the
-- empty name, is the holder's receipt, and the key's TTL is its lease. Once it has nested, the header is
-- '2 <seq> <receipt>', so that a count which comes late can be ignored. Taking, nesting, renewing and
-- releasing such a lock needs no decoding. Whatever is not answered here, errors too, is left to the
-- slow path in the files that follow.

-- For dispatch.lua: each operation that is left, with the places in ARGV of its run and its subject.
-- verbs[verb] is true if the slow path is needed for that verb.
local leftovers, verbs

do
  local function serveCompact(replies, fenceKey, ledger, now, verb, parameters, first, last, at)
    local KEYS, ARGV = KEYS, ARGV
    local listings = ledger and {} -- for the ledger: key, value, key, value
    if verb == 'acquire' then
      local lease, limit = parameters:match('^(%d+),(%d+),0,0 1 %d$')
      if not (lease and fenceKey) then return end
      local call = redis.call
      local existing = call('EXISTS', unpack(KEYS, first, last))
      if existing > last - first then return end

      local fence = nextFence(fenceKey, clock())
      call('SET', fenceKey, fence)
      local tail, taken = ' ' .. fence .. ' ' .. lease .. ' ' .. limit, {}
      local listed, listing, size = ledger and redis.pcall('HMGET', ledger, unpack(KEYS, first, last)), nil, 0
      if ledger then listing = string.format('%d ', now + lease) .. limit .. ' ' end
      for op = first, last do
        local key = KEYS[op]
        local free = not taken[key] and (existing == 0 or call('EXISTS', key) == 0)
        if free and ledger then free = not (listed[op - first + 1] or listed.err and call('HGET', ledger, key)) end
        if free then
          local receipt = '1 ' .. ARGV[at] .. tail
          call('HSET', key, ARGV[at + 1], '1', '', receipt)
          expireNewKey(key, lease)
          taken[key], replies[op] = true, receipt
          if ledger then listings[size + 1], listings[size + 2], size = key, listing .. ARGV[at] .. ' ', size + 2 end
        end
        at = at + 2
      end
      if size > 0 then call('HSET', ledger, unpack(listings)) end
      return
    end

    local lease, seq, levels = parameters:match('^(%d+) (%d+) (%d+) 0 0 0$')
    if verb == 'count' and lease then
      local call, prefix, reply = redis.call, '2 ' .. seq .. ' ', 'held 0 ' .. levels .. ' 0'
      for op = first, last do
        local header, receipt = call('HGET', KEYS[op], '') or '', ARGV[at]
        local storedSeq, stored = header:match('^2 (%d+) (.*)')
        if header == receipt or stored == receipt and storedSeq + 0 <= seq + 0 then
          call('HSET', KEYS[op], '', prefix .. receipt, ARGV[at + 1], levels)
          replies[op] = reply
        elseif stored == receipt then
          replies[op] = 'held 0 ' .. call('HGET', KEYS[op], ARGV[at + 1]) .. ' 0'
        end
        at = at + 2
      end
      return
    end

    if not (lease and (verb == 'renew' or verb == 'check') or verb == 'release' and parameters == '') then return end
    local keys, ops, count, tryCall = { false }, { false }, 0, redis.pcall
    local storesCount = verb == 'renew'
    for op = first, last do
      local key, receipt = KEYS[op], ARGV[at + op - first]
      local header = tryCall('HGET', key, '')
      local found = header == receipt
      local behind = found and levels ~= '1'
      if not found and type(header) == 'string' then
        local storedSeq, stored = header:match('^2 (%d+) (.*)')
        found = stored == receipt
        behind = found and storesCount and storedSeq + 0 < seq + 0
      end
      if behind and storesCount then -- the renewal has overtaken a count, or that was lost
        local fields = redis.call('HKEYS', key)
        redis.call('HSET', key, '', '2 ' .. seq .. ' ' .. receipt, fields[1] == '' and fields[2] or fields[1], levels)
      end
      if found and not (ledger and lease == '0' and not tryCall('HGET', ledger, key)) then
        count = count + 1
        keys[count], ops[count] = key, op
      end
    end
    if count == 0 then return end
    if not lease then
      deleteLocks(keys)
      if ledger then redis.call('HDEL', ledger, unpack(keys)) end
    elseif lease ~= '0' then
      for i = 1, count do
        redis.call('PEXPIRE', keys[i], lease)
        if ledger then
          local id, limit = ARGV[at + ops[i] - first]:match('^1 (%S+ )%d+ %d+( %d+)')
          listings[2 * i - 1], listings[2 * i] = keys[i], string.format('%d', now + lease) .. limit .. ' ' .. id
        end
      end
      if ledger then redis.call('HSET', ledger, unpack(listings)) end
    end
    local reply = lease and 'held ' .. lease .. ' ' .. levels .. ' 0' or 'ok'
    for i = 1, count do replies[ops[i]] = reply end
  end

  local first, run = 1, 2
  while first <= OPS do
    local verb, last, at = ARGV[run], ARGV[run + 1] + 0, run + 3
    pcall(serveCompact, replies, FENCE_KEY, LEDGER, ledgerTime, verb, ARGV[run + 2], first, last, at)
    local width = (verb == 'acquire' or verb == 'count' or verb == 'name' or verb == 'restore') and 2 or 1
    for op = first, last do
      if not replies[op] then
        if leftovers then
          local count = #leftovers
          leftovers[count + 1], leftovers[count + 2], leftovers[count + 3], verbs[verb] = op, run, at, true
        else
          leftovers, verbs = { op, run, at }, { [verb] = true }
        end
      end
      at = at + width
    end
    first, run = last + 1, at
  end
end
if not leftovers then return table.concat(replies, '\n') end
