-- Makes one bucket of a category, or gives a bucket that outlived its category to a new feed.
--
-- KEYS: the bucket. ARGV: cluster, the feed's incarnation, the number of buckets.

local bucket, call = KEYS[1], redis.call
local layout, cluster, feed, buckets = unpack(call('HMGET', bucket, 'layout', 'cluster', 'feed', 'buckets'))
if layout and ((layout ~= '1' and layout ~= '2') or buckets ~= ARGV[3]) then
  return redis.error_reply('LAYOUT the bucket was written by a newer release; upgrade this program')
elseif not layout and call('EXISTS', bucket) == 1 then
  return redis.error_reply('FOREIGN the key holds the data of another program')
elseif cluster == ARGV[1] and tonumber(feed) > tonumber(ARGV[2]) then
  return 0
end

-- A repeat writes too, so that WAIT has something to wait for.
call('HSET', bucket, 'layout', layout or '1', 'cluster', ARGV[1], 'feed', ARGV[2], 'buckets', ARGV[3])
if cluster ~= ARGV[1] or feed ~= ARGV[2] then
  -- The commits stay. Every other field is about the earlier feed.
  local stays = { layout = true, cluster = true, feed = true, buckets = true, head = true, relayed = true }
  for _, field in ipairs(call('HKEYS', bucket)) do
    if not stays[field] then
      call('HDEL', bucket, field)
    end
  end
end
return 1
