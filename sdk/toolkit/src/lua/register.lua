-- Registers a responder for some time, or withdraws it.
--
-- KEYS[3]: the responders, scored by when they expire. ARGV[6]: the responder. ARGV[7]: microseconds, or 0 to
-- withdraw.

if ARGV[7] == '0' then
  redis.call('ZREM', KEYS[3], ARGV[6])
else
  begin()
  redis.call('ZADD', KEYS[3], int(NOW_US + ARGV[7]), ARGV[6])
  redis.call('ZREMRANGEBYSCORE', KEYS[3], 0, int(NOW_US - 1))
  renew()
end
