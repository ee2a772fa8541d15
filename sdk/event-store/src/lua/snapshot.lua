-- Keeps a snapshot, unless it is above the aggregate's version or below the one that is kept.
--
-- KEYS: the bucket, the aggregate. ARGV: the snapshot's version and content.
-- Returns a status, and the aggregate's version.

local problem = read_bucket(KEYS[1])
local row = call('HMGET', KEYS[2], 'version', 'snapshot-at')
local version, kept, at = tonumber(row[1] or '0'), tonumber(row[2] or '0'), tonumber(ARGV[2])
if problem then
  return { problem, version }
elseif at > version then
  return { 'ahead', version }
elseif at < kept then
  return { 'older', version }
end
call('HSET', KEYS[2], 'snapshot-at', ARGV[2], 'snapshot', ARGV[3])
return { 'ok', version }
