-- How long things last in a cache.

local NOW = math.floor(NOW_US / 1000)

-- The ms left to a value that is written or read now. `idle` is 0 unless it slides.
local function life(idle, last)
  idle = tonumber(idle)
  return idle > 0 and math.min(idle, last - NOW) or last - NOW
end

-- Keeps the log for `ms` at least. It outlives all that depends on it, and then nothing is left.
local function outlive(ms)
  ms = int(math.max(ms, redis.call('PTTL', META)))
  redis.call('PEXPIRE', META, ms)
  redis.call('PEXPIRE', STREAM, ms)
end

-- Lets the writes after it pass with full memory, as they do after any deletion.
local function ignore_full_memory()
  redis.call('HDEL', META, '')
end

