-- Counts a responder in for a while, or out.
--
-- KEYS[3]: the responders, by the end of their lease. ARGV[6]: the responder. ARGV[7]: microseconds, or 0.

if ARGV[7] == '0' then
  redis.call('ZREM', KEYS[3], ARGV[6])
else
  begin()
  redis.call('ZADD', KEYS[3], int(NOW_US + ARGV[7]), ARGV[6])
  redis.call('ZREMRANGEBYSCORE', KEYS[3], 0, int(NOW_US - 1))
  renew()
end
