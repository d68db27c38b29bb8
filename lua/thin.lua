-- A receipt names one grant: '1 <id> <fence> <lease> <limit>'. The 1 is the format version.
--
-- A lock with one holder, one level and nobody waiting is stored thin: the header is the holder's
-- receipt and the key's TTL is its lease. Taking, renewing and releasing such a lock needs no
-- decoding. Whatever is not answered here, errors too, is left to the general code that follows.

local leftovers, verbs -- for dispatch.lua; verbs[verb] is true if the general code is needed for it

do
  local function serveThin(verb, parameters, first, last, at)
    local KEYS, ARGV = KEYS, ARGV
    if verb == 'acquire' then
      local lease, limit = match(parameters, '^(%d+),(%d+),0,0 1 ')
      if not (lease and FENCE_KEY) then return end
      local existing = call('EXISTS', unpack(KEYS, first, last))
      if existing > last - first then return end

      local fence = nextFence(clock())
      call('SET', FENCE_KEY, fence)
      local tail, taken = ' ' .. fence .. ' ' .. lease .. ' ' .. limit, {}
      for op = first, last do
        local key = KEYS[op]
        if not taken[key] and (existing == 0 or call('EXISTS', key) == 0) then
          local receipt = '1 ' .. ARGV[at] .. tail
          call('HSET', key, ARGV[at + 1], '1', HEADER, receipt)
          expireNewKey(key, lease)
          taken[key], replies[op] = true, receipt
        end
        at = at + 2
      end
      return
    end

    local lease = verb == 'keep' and match(parameters, '^([1-9]%d*) %d+ 1 0 ')
    if not (lease or verb == 'release') then return end
    local keys, ops, count, tryCall = {}, {}, 0, redis.pcall
    for op = first, last do
      if tryCall('HGET', KEYS[op], HEADER) == ARGV[at + op - first] then
        count = count + 1
        keys[count], ops[count] = KEYS[op], op
      end
    end
    if count > 0 and not lease then deleteLocks(keys) end
    local reply = lease and 'kept ' .. lease .. ' 1 0' or 'ok'
    for i = 1, count do
      if lease then call('PEXPIRE', keys[i], lease) end
      replies[ops[i]] = reply
    end
  end

  local first, run = 1, 3
  while first <= OPS do
    local verb, last, at = ARGV[run], first + ARGV[run + 1] - 1, run + 3
    pcall(serveThin, verb, ARGV[run + 2], first, last, at)
    local width = verb == 'acquire' and 2 or 1
    for op = first, last do
      if not replies[op] then
        if not leftovers then leftovers, verbs = {}, {} end
        leftovers[#leftovers + 1], verbs[verb] = { op, verb, ARGV[run + 2], at }, true
      end
      at = at + width
    end
    first, run = last + 1, at
  end
end
if not leftovers then return replies end
