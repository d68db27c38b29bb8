-- The files of this folder, apart from server.lua, are joined into one script. internal/protocol/script.go
-- gives their order, and writes in the constants, such as PLACE_LEASE. docs/protocol.md describes what
-- they store, and why each operation is safe to run twice.
--
-- One call carries many operations, in runs that share a verb and its parameters.
--
-- KEYS    one lock key for each operation; then the ledger, on a server that can evict; then the fence
--         key, unless the call may grant nothing. While a slot migrates there is only the lock key.
-- ARGV    the number of operations; then for each run its verb, the number of its last operation, its
--         parameters, and each operation's subject (acquire, count, name, restore: subject and owner)
-- result  one line for each operation, all in one string, which costs Redis less than an array.
--         A reply that may hold any bytes comes as '$<length> <reply>'.
--
-- Redis builds every function anew on each call, and pays for each local that the function captures.
-- Converting a number costs about as much. So functions are few, and a number stays text until it is
-- computed with.

local OPS = ARGV[1] + 0
local LEDGER = EVICTS_LOCKS and KEYS[OPS + 1]
local FENCE_KEY = KEYS[OPS + (EVICTS_LOCKS and 2 or 1)]

local replies = { false }

-- Returns the server's clock in microseconds.
local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local lastFence, lastFenceText

-- Returns the fence as text, because Lua would print a number with 14 digits only. The caller
-- stores it at fenceKey before it stores the grant.
local function nextFence(fenceKey, micros)
  lastFence = lastFence or tonumber(redis.call('GET', fenceKey) or 0)
    or error('the fence key holds something other than a number', 0)
  lastFence = lastFence < micros and micros or lastFence + 1
  lastFenceText = string.format('%d', lastFence)
  return lastFenceText
end

-- Gives a new key its TTL. Redis does not roll a script back, so a failure must remove the key.
local function expireNewKey(key, ttl)
  local result = redis.pcall('PEXPIRE', key, ttl)
  if result ~= 1 then
    redis.call('DEL', key)
    error(result, 0)
  end
end

local function deleteLocks(keys)
  redis.call('DEL', unpack(keys))
  for i = 1, WAKE_REDISSON and #keys or 0 do
    local key = keys[i]
    local channel = 'redisson_lock__channel:' .. (key:find('{', 1, true) and key or '{' .. key .. '}')
    redis.pcall('PUBLISH', channel, '0')
    redis.pcall('SPUBLISH', channel, '0')
  end
end
