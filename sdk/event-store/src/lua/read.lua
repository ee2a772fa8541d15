-- Reads an aggregate's version, and a page of its events.
--
-- KEYS: the bucket, the aggregate's hash, perhaps its list. ARGV: `forward`, `backward` or `snapshot`, the first
-- version, the most events, and 1 if a WAIT follows. `snapshot` reads forward from after the snapshot.
-- Returns a status, the version, the snapshot's version and content, the first version read, the events, and the
-- bucket's head. The head is left out if it has been relayed, since that shows that the replicas have it.

local aggregate, list, mode, from, most = KEYS[2], KEYS[3], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local problem, head, relayed, layout = read_bucket(KEYS[1], 'relayed', 'layout')
if layout == '2' and not list then
  return { 'needs-lists', 0, 0, '', 0, {}, false }
elseif ARGV[5] == '1' and not problem then
  touch(KEYS[1], layout)
end
local row = mode == 'snapshot' and call('HMGET', aggregate, 'version', 'snapshot-at', 'snapshot')
  or call('HMGET', aggregate, 'version')
local listed = count_listed(list)
local version, snapshot_at, snapshot = tonumber(row[1] or listed), tonumber(row[2] or '0'), row[3] or ''
if mode == 'snapshot' then
  from = snapshot_at + 1
end

local events = {}
if mode == 'backward' then
  from = math.min(from, version)
  if from >= 1 and most > 0 then
    read_events(aggregate, list, listed, from, math.max(1, from - most + 1), events, PAGE_BYTES)
  end
elseif from <= version and most > 0 then
  read_events(aggregate, list, listed, from, math.min(version, from + most - 1), events, PAGE_BYTES)
end
return { problem or 'ok', version, snapshot_at, snapshot, from, events, head ~= (relayed or START) and head }
