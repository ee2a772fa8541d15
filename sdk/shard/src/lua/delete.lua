-- Deletes a shard and turns its guard into a tombstone, which goes on refusing late requests.
--
-- ARGV: cluster, incarnation, version, and 1 if only the shard goes while the stream lives on.

local cluster, incarnation, version, removal = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local guard_type, stream_type = call('TYPE', guard).ok, call('TYPE', stream).ok
local state = guard_type == 'hash' and read_guard()
local ours = state and state.cluster == cluster

if not ours and (guard_type ~= 'none' or stream_type ~= 'none') then
  return 'done'
elseif ours and state.incarnation > incarnation then
  return 'done'
elseif ours and state.version > version then
  return 'stale'
end
local same = ours and state.incarnation == incarnation
if same and state.gate == 'deleted' then
  return 'done'
end

-- If the guard is the tombstone of an earlier stream, the stream key belongs to another program.
local shard = stream_type == 'stream' and (same or state.live) and describe()
if shard and same and removal then
  local held = shard.length
  for _, group in ipairs(words(call('HGET', guard, 'letter-keys'))) do
    held = held + count_letters(group) + parse_held_totals(call('HGET', guard, 'held:' .. group)).records
  end
  if held > 0 then
    return 'not-empty'
  end
end
if same and removal then
  local kept = tonumber(call('HGET', guard, 'sources') or '0')
  for _, field in ipairs(fields_with('outputs:')) do
    kept = kept + words(call('HGET', guard, field))[1]
  end
  if kept > 0 then
    return 'not-empty'
  end
end

allow_writes()
if not same then
  wipe_guard()
  call('HSET', guard, 'cluster', cluster, 'incarnation', ARGV[2], 'generation', '0')
end
call('HDEL', guard, 'lost')
if not removal then
  drop_fields(fields_with('mark:', 'source', 'outbox:', 'outputs:'))
end
-- A source that comes back needs the final marks of the generation in which it stopped.
local lifetime = #fields_with('mark:') > 0 and MARK_MEMORY_MS or TOMBSTONE_MS
call('HSET', guard, 'version', ARGV[3], 'gate', removal and 'removed' or 'deleted')
-- Any policy but noeviction could evict a key that has a TTL. There, the leader deletes the tombstone when it
-- expires.
local memory = redis.pcall('INFO', 'memory')
if type(memory) == 'string' and string.find(memory, 'maxmemory_policy:noeviction', 1, true) then
  call('HDEL', guard, 'expires')
  call('PEXPIRE', guard, lifetime)
else
  call('HSET', guard, 'expires', digits(now_ms() + lifetime))
  call('PERSIST', guard)
end
if shard then
  call('HSET', guard, 'last', shard.last)
  call('UNLINK', stream)
end
notify()
return 'done'
