-- Deletes a name of any kind if its time has come. KEYS: its meta hash, then every other key that it may have.
--
-- Returns the ms left to it, 0 if it was deleted now, or -1 if it is not for the toolkit to delete.

local format, expires = unpack(redis.call('HMGET', KEYS[1], 'format', 'expires'))
if not expires or (format and tonumber(format) ~= FORMAT) then
  return -1
end
local time = redis.call('TIME')
local left = expires - (time[1] * 1000 + math.floor(time[2] / 1000))
local ttl = redis.call('PTTL', KEYS[1])
if ttl >= 0 or left >= 0 then
  return math.max(ttl, left) + 1
end
redis.call('UNLINK', unpack(KEYS))
return 0
