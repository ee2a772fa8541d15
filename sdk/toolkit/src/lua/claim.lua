-- Claims for a responder the first of some requests that has neither expired nor been claimed by another. Returns its
-- index from 1, or 0 for none.
--
-- KEYS: the log's meta hash; and a sorted set of each claimed request, and the same with its owner, by deadline.
-- ARGV: the responder, the log's idle ms, then each request and its deadline.
--
-- The caller waits for this, so it goes without `log.lua`.

local META, CLAIMS, call = KEYS[1], KEYS[2], redis.call
local ttl, time = call('PTTL', META), call('TIME')
if ttl == -2 then
  -- Redis has lost the log, and perhaps another responder's claim with it.
  return 0
end
local now = time[1] * 1000000 + time[2]
for i = 3, #ARGV, 2 do
  local request, deadline = ARGV[i], ARGV[i + 1]
  if deadline + 0 > now then
    local ours, is_taken = request .. ' ' .. ARGV[1], call('ZSCORE', CLAIMS, request)
    -- A repeat writes too, which gives `WAIT` something to wait for.
    if not is_taken or call('ZREM', CLAIMS, ours) == 1 then
      call('ZADD', CLAIMS, deadline, request, deadline, ours)
      call('ZREMRANGEBYSCORE', CLAIMS, '0', string.format('%d', now))
      -- A log without a TTL is one that Redis must not evict, and that the toolkit deletes itself.
      if ttl >= 0 then
        call('PEXPIRE', CLAIMS, ARGV[2])
      end
      return (i - 1) / 2
    end
  end
end
return 0
