-- A lock with one holder, one level and nobody waiting is stored thin: the header is the holder's
-- receipt and the key's TTL is its lease. Taking, renewing and releasing such a lock needs no
-- decoding. Whatever is not answered here, errors too, is left to the general code below.

local thin = {}
local answered = 0

function thin.acquire(parameters, first, last, at)
  local lease, limit = match(parameters, '^(%d+),(%d+),0,0 ')
  if not (lease and FENCE_KEY) then return end
  local existing = call('EXISTS', unpack(KEYS, first, last))
  if existing > last - first then return end

  readClock()
  local tail = receiptTail(nextFence(), lease, limit)
  saveFence()
  local taken = {}
  for op = first, last do
    local key = KEYS[op]
    if not taken[key] and (existing == 0 or call('EXISTS', key) == 0) then
      local receipt = '1 ' .. ARGV[at] .. tail
      call('HSET', key, ARGV[at + 1], '1', HEADER, receipt)
      expireNewKey(key, lease)
      taken[key], replies[op], answered = true, receipt, answered + 1
    end
    at = at + 2
  end
end

function thin.keep(parameters, first, last, at)
  local lease = match(parameters, '^([1-9]%d*) %d+ 1 0$')
  if not lease then return end
  local kept = 'kept ' .. lease .. ' 1 0'
  for op = first, last do
    if redis.pcall('HGET', KEYS[op], HEADER) == ARGV[at + op - first] then
      call('PEXPIRE', KEYS[op], lease)
      replies[op], answered = kept, answered + 1
    end
  end
end

function thin.release(_, first, last, at)
  local keys, ops, count = {}, {}, 0
  for op = first, last do
    if redis.pcall('HGET', KEYS[op], HEADER) == ARGV[at + op - first] then
      count = count + 1
      keys[count], ops[count] = KEYS[op], op
    end
  end
  if count == 0 then return end
  deleteLocks(keys)
  for i = 1, count do replies[ops[i]] = 'ok' end
  answered = answered + count
end

eachRun(function(verb, parameters, first, last, at)
  if thin[verb] then pcall(thin[verb], parameters, first, last, at) end
end)
if answered == OPS then return replies end
