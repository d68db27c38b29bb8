-- The files in this folder are joined into one script, in the order that script.go lists them.
-- docs/protocol.md describes what they store and why each operation is safe to run twice.
--
-- One call carries many operations, in runs that share a verb and its parameters.
--
-- KEYS    one lock key for each operation, then the fence key unless the call may grant nothing
-- ARGV    the number of operations; '1' to wake Redisson's waiters; then for each run its verb,
--         its length, its parameters, and each operation's subject (acquire: subject and owner)
-- result  one string for each operation

local call, format, match, tonumber = redis.call, string.format, string.match, tonumber

local OPS = tonumber(ARGV[1])
local FENCE_KEY = KEYS[OPS + 1]
local HEADER = '' -- the one field name that no owner can have

local replies = {}

-- Calls visit(verb, parameters, first key, last key, first argument, arguments for each key).
local function eachRun(visit)
  local first, at = 1, 3
  while first <= OPS do
    local verb, length = ARGV[at], tonumber(ARGV[at + 1])
    local width = verb == 'acquire' and 2 or 1
    visit(verb, ARGV[at + 2], first, first + length - 1, at + 3, width)
    first, at = first + length, at + 3 + length * width
  end
end

local micros, now -- the server's clock, in microseconds and in milliseconds

local function readClock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  now = math.floor(micros / 1000)
end

local lastFence, unsavedFence

-- Fences stay strings, because Lua would print a number with 14 digits only.
local function nextFence()
  lastFence = lastFence or tonumber(call('GET', FENCE_KEY) or 0)
    or error('the fence key holds something other than a number', 0)
  lastFence = math.max(lastFence + 1, micros)
  unsavedFence = format('%d', lastFence)
  return unsavedFence
end

local function saveFence()
  if unsavedFence then
    call('SET', FENCE_KEY, unsavedFence)
    unsavedFence = nil
  end
end

-- Gives a new key its TTL. Redis does not roll a script back, so a failure must remove the key.
local function expireNewKey(key, ttl)
  local result = redis.pcall('PEXPIRE', key, ttl)
  if type(result) == 'table' then
    call('DEL', key)
    error(result.err, 0)
  end
end

local function deleteLocks(keys)
  call('DEL', unpack(keys))
  if ARGV[2] ~= '1' then return end
  for _, key in ipairs(keys) do
    local channel = 'redisson_lock__channel:' .. (key:find('{', 1, true) and key or '{' .. key .. '}')
    redis.pcall('PUBLISH', channel, '0')
    redis.pcall('SPUBLISH', channel, '0')
  end
end

-- A receipt names one grant: '1 <id> <fence> <lease> <limit>'. The 1 is the format version.
local RECEIPT = '^1 (%S+) (%d+) (%d+) (%d+)$'

local function receiptTail(fence, lease, limit)
  return ' ' .. fence .. ' ' .. lease .. ' ' .. limit
end
