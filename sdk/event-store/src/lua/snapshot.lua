-- Keeps a snapshot, unless it is above the aggregate's version or below the one that is kept.
--
-- KEYS: the bucket, the aggregate's hash, perhaps its list. ARGV: the snapshot's version and content.
-- Returns a status, and the aggregate's version.

local problem, _, layout = read_bucket(KEYS[1], 'layout')
local row = call('HMGET', KEYS[2], 'version', 'snapshot-at')
local version, kept, at = tonumber(row[1] or count_listed(KEYS[3])), tonumber(row[2] or '0'), tonumber(ARGV[2])
if problem then
  return { problem, version }
elseif layout == '2' and not KEYS[3] then
  return { 'needs-lists', 0 }
elseif at > version then
  return { 'ahead', version }
elseif at < kept then
  return { 'older', version }
end
call('HSET', KEYS[2], 'snapshot-at', ARGV[2], 'snapshot', ARGV[3])
return { 'ok', version }
