-- How long things last in a cache.

-- The ms left to a value that is written or read now. `idle` is 0 unless it slides.
local function life(idle, last)
  idle = tonumber(idle)
  return idle > 0 and math.min(idle, last - NOW) or last - NOW
end

-- Keeps the log for at least `ms`. It must outlive every value, and expires after the last so that no key is left.
local function outlive(ms)
  expire({ META, STREAM }, math.max(ms, redis.call('PTTL', META), (meta[7] or 0) - NOW))
end

