-- The files in this folder are joined into one script, in the order that script.go lists them.
-- docs/protocol.md describes what they store and why each operation is safe to run twice.
--
-- One call carries many operations, in runs that share a verb and its parameters.
--
-- KEYS    one lock key for each operation, then the fence key unless the call may grant nothing
-- ARGV    the number of operations; '1' to wake Redisson's waiters; then for each run its verb,
--         its length, its parameters, and each operation's subject (acquire: subject and owner)
-- result  one string for each operation
--
-- Redis builds every function anew on each call, and converting a number costs about as much as
-- building a function. So functions are few, and a number stays text until it is computed with.

local call, format, match = redis.call, string.format, string.match

local OPS = ARGV[1] + 0
local FENCE_KEY = KEYS[OPS + 1]
local HEADER = '' -- the one field name that no owner can have

local replies = {}

-- The server's clock in microseconds.
local function clock()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

local lastFence

-- Returns the fence as text, because Lua would print a number with 14 digits only. The caller
-- stores it at FENCE_KEY before it stores the grant.
local function nextFence(micros)
  lastFence = lastFence or tonumber(call('GET', FENCE_KEY) or 0)
    or error('the fence key holds something other than a number', 0)
  lastFence = math.max(lastFence + 1, micros)
  return format('%d', lastFence)
end

-- Gives a new key its TTL. Redis does not roll a script back, so a failure must remove the key.
local function expireNewKey(key, ttl)
  local result = redis.pcall('PEXPIRE', key, ttl)
  if result ~= 1 then
    call('DEL', key)
    error(result, 0)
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
