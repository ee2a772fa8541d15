-- Claims for a responder the first of some requests that has neither expired nor been claimed by another. Returns its
-- index from 1, or 0 for none.
--
-- KEYS[4]: each claimed request, and the same with its owner, by deadline.
-- ARGV[6]: the responder. Then each request and its deadline.

local CLAIMS = KEYS[4]
for i = 7, #ARGV, 2 do
  local request, deadline = ARGV[i], ARGV[i + 1]
  local ours = request .. ' ' .. ARGV[6]
  if tonumber(deadline) > NOW_US then
    local claims = redis.call('ZMSCORE', CLAIMS, request, ours)
    if claims[2] or not claims[1] then
      begin()
      -- A repeat writes too, which gives `WAIT` something to wait for.
      if claims[2] then
        redis.call('ZREM', CLAIMS, ours)
      end
      redis.call('ZADD', CLAIMS, deadline, request, deadline, ours)
      redis.call('ZREMRANGEBYSCORE', CLAIMS, 0, int(NOW_US))
      renew()
      return (i - 5) / 2
    end
  end
end
return 0
