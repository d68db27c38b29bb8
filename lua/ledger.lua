-- On a server that can evict, a missing key does not mean a free lock. So held locks are also listed in
-- the ledger, a hash with no TTL, which the volatile-* policies leave alone.
--
-- <lock key>  '<until> <limit> <id>=<ends> <id>=<ends> ... ': when the last hold ends, and who holds.
--             A compact lock's listing has one id and no '='.
-- ''          '<quiet until> <next sweep> <sweep cursor> <padding>'
--
-- The allkeys-* policies can evict the ledger too. Whoever finds it missing raises an alarm, and nothing
-- is granted until the holders have had time to list themselves again or to learn of their loss.

local ledgerTime, quietLeft

if LEDGER then
  ledgerTime = math.floor(clock() / 1000)
  local header = redis.call('HGET', LEDGER, '')
  local quietUntil, sweepAt, cursor = (header or ''):match('^(%d+) (%d+) (%d+) ')
  if not quietUntil then
    local stats = EVICTS_LEDGER and redis.pcall('INFO', 'stats')
    local evicted = stats and not (type(stats) == 'string' and stats:find('\nevicted_keys:0\r', 1, true))
    quietUntil, sweepAt, cursor = evicted and ledgerTime + QUIET_TIME or 0, 0, '0'
    if evicted then redis.pcall('PUBLISH', ALARM_CHANNEL, LEDGER) end
  end

  -- A holder that crashed leaves its listing behind. Without the right to HSCAN, that stays until the name is next used.
  if ledgerTime >= sweepAt + 0 then
    local page, dead = redis.pcall('HSCAN', LEDGER, cursor, 'COUNT', 64), { '' }
    for i = 1, page.err and 0 or #page[2], 2 do
      local key = page[2][i]
      if key ~= '' and #dead < 1000 and page[2][i + 1]:match('^%d+') + 0 < ledgerTime then dead[#dead + 1] = key end
    end
    -- HDEL goes first: out of memory, Redis refuses HSET only as a script's first write.
    if type(redis.pcall('HDEL', LEDGER, unpack(dead))) == 'number' then
      sweepAt = #dead > 16 and 0 or ledgerTime + 1000
      -- A long value makes Redis store the hash as a table. It would search a small one field by field.
      redis.call('HSET', LEDGER, '', string.format('%d %d %s ', quietUntil, sweepAt, page[1] or '0') .. ('.'):rep(64))
    end
  end

  if ledgerTime < quietUntil + 0 then quietLeft, FENCE_KEY = quietUntil - ledgerTime, nil end
end
