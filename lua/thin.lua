-- A receipt names one grant: '1 <id> <fence> <lease> <limit>'. The 1 is the format version.
--
-- A lock with one holder, one level and nobody waiting is stored thin: the header, which is the field
-- with the empty name, is the holder's receipt, and the key's TTL is its lease. Taking, renewing and
-- releasing such a lock needs no decoding. Whatever is not answered here, errors too, is left to the
-- general code that follows.

-- For dispatch.lua: each operation that is left, with the places in ARGV of its run and its subject.
-- verbs[verb] is true if the general code is needed for that verb.
local leftovers, verbs

do
  local function serveThin(replies, fenceKey, verb, parameters, first, last, at)
    local KEYS, ARGV = KEYS, ARGV
    if verb == 'acquire' then
      local lease, limit = parameters:match('^(%d+),(%d+),0,0 1 ')
      if not (lease and fenceKey) then return end
      local call = redis.call
      local existing = call('EXISTS', unpack(KEYS, first, last))
      if existing > last - first then return end

      local fence = nextFence(fenceKey, clock())
      call('SET', fenceKey, fence)
      local tail, taken = ' ' .. fence .. ' ' .. lease .. ' ' .. limit, {}
      for op = first, last do
        local key = KEYS[op]
        if not taken[key] and (existing == 0 or call('EXISTS', key) == 0) then
          local receipt = '1 ' .. ARGV[at] .. tail
          call('HSET', key, ARGV[at + 1], '1', '', receipt)
          expireNewKey(key, lease)
          taken[key], replies[op] = true, receipt
        end
        at = at + 2
      end
      return
    end

    local lease = verb == 'keep' and parameters:match('^([1-9]%d*) %d+ 1 0 ')
    if not (lease or verb == 'release' and parameters == '') then return end
    local keys, ops, count, tryCall = { false }, { false }, 0, redis.pcall
    for op = first, last do
      if tryCall('HGET', KEYS[op], '') == ARGV[at + op - first] then
        count = count + 1
        keys[count], ops[count] = KEYS[op], op
      end
    end
    if count > 0 and not lease then deleteLocks(keys) end
    local reply = lease and 'kept ' .. lease .. ' 1 0' or 'ok'
    for i = 1, count do
      if lease then redis.call('PEXPIRE', keys[i], lease) end
      replies[ops[i]] = reply
    end
  end

  local first, run = 1, 2
  while first <= OPS do
    local verb, last, at = ARGV[run], ARGV[run + 1] + 0, run + 3
    pcall(serveThin, replies, FENCE_KEY, verb, ARGV[run + 2], first, last, at)
    local width = verb == 'acquire' and 2 or 1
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
