-- Makes a shard what the leader says it should be. Version, generation and epochs only rise.
--
-- ARGV: cluster, incarnation, version, fresh, generation, gate, the cuts as `generation=id` words, the
-- highest of them, max-len, overflow. Then for a delta: its base version, the last id that the caller knows, and the
-- groups that were deleted; or three times ''. Then the format and the least layout. Then for each group: name,
-- incarnation, epoch, rewind, the version of its reset or 0, and the reset's id or `$`. The epoch is followed by the
-- ranges that are raised further, as in `15 0000-7fff=17`. `sync_groups.lua` goes on from here.
--
-- Returns 'held' if it has to be called again with each group's held keys as a further key: to delete them at a reset,
-- or to count them for a guard that was lost.

local cluster, incarnation, version = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local fresh, generation, gate, cuts = ARGV[4] == '1', tonumber(ARGV[5]), ARGV[6], ARGV[7]
local base, FIRST_GROUP, GROUP_ARGS = tonumber(ARGV[11]), 16, 6

local guard_type, stream_type = call('TYPE', guard).ok, call('TYPE', stream).ok
local state, cuts_digest, tombstone_last
if guard_type == 'hash' then
  state, cuts_digest, tombstone_last = read_guard('cuts-digest', 'last')
elseif guard_type ~= 'none' and not fresh then
  return redis.error_reply('WRONGTYPE the guard holds a ' .. guard_type .. ' in place of a hash')
end
local ours = state and state.cluster == cluster
if (guard_type ~= 'none' and not state) or (state and state.live and not ours) then
  return { 'occupied' }
end
local same = ours and state.incarnation == incarnation
if ours and (state.version > version or state.incarnation > incarnation) then
  return { 'stale', state.version }
elseif same and state.gate == 'deleted' and state.version == version then
  return { 'stale', state.version }
end
local replaces = ours and state.live and not same
if stream_type ~= 'none' and not replaces then
  if fresh and not same then
    return { 'occupied' }
  elseif stream_type ~= 'stream' then
    return redis.error_reply('WRONGTYPE the key holds a ' .. stream_type .. ' in place of a stream')
  end
end
local lost_stream = same and state.live and stream_type == 'none'
local found = same and state.live and not lost_stream and state.version
if base and found ~= base then
  return { 'diverged' }
end

-- A repair at the same version leaves out resets that are already done. A late copy of the original request must then
-- not apply them again.
local function is_reset_due(group, reset)
  return reset > group.reset and found ~= version
end

for at = FIRST_GROUP, #KEYS == 2 and not (fresh and not same) and #ARGV or 0, GROUP_ARGS do
  local text, mirror
  if same and ARGV[at + 4] ~= '0' then
    text, mirror = unpack(call('HMGET', guard, 'group:' .. ARGV[at], 'held:' .. ARGV[at + 1]))
  end
  if not state or (text and mirror and is_reset_due(parse_group(text), tonumber(ARGV[at + 4]))) then
    return { 'held' }
  end
end

allow_writes()
if state and not state.live then
  call('PERSIST', guard)
end
if replaces then
  call('UNLINK', stream)
  stream_type = 'none'
end
if not same then
  wipe_guard()
  state, cuts_digest, tombstone_last = nil, nil, nil
end

if lost_stream then
  -- These fields describe records that are gone. A producer that finds its sequence missing learns of the loss.
  drop_fields(fields_with('producer:', 'mark:', 'acked:', 'note:', 'run', 'batches'))
end

-- An append may have opened the next generation before the leader's sync arrived.
local is_current = not state or generation >= state.generation
local keeps_cut = state and state.gate == 'sealed' and gate == 'sealed' and generation == state.generation
local must_notify = not found or (is_current and (generation > state.generation or gate ~= state.gate))
call('HSET', guard, 'cluster', cluster, 'incarnation', ARGV[2], 'version', ARGV[3],
  'max-len', ARGV[9], 'overflow', ARGV[10])
-- A lost guard takes `batches` with it. Returns that field again, from the batch nearest to either end of the stream.
local function find_batches()
  local was_packed = ARGV[15] == '2'
  local newest, id = nearest_batch('XREVRANGE', '+', '-', was_packed and COUNT_ENTRIES or LAG_COUNT_ENTRIES)
  if newest then
    return digits(newest.surplus_before + newest.records - 1) .. ' ' .. id
  elseif id and was_packed then
    -- There may be batches anywhere below the id at which the search gave up.
    local oldest, _, passed = nearest_batch('XRANGE', '-', '+', COUNT_ENTRIES)
    local shard = describe(true)
    local removed_entries = oldest and oldest.added - oldest.records - oldest.surplus_before - passed
    return digits(oldest and math.max(shard.added - removed_entries - shard.entries, 0) or 0) .. ' ' .. id
  end
end

local batches = not same and stream_type == 'stream' and find_batches()
if batches then
  call('HSET', guard, 'batches', batches)
end
-- A stream's layout never goes down, even if a restored coordinator has forgotten why it was raised.
if ARGV[15] == '2' or batches or (state and state.layout == '2') then
  call('HSET', guard, 'layout', '2', 'format', ARGV[14])
else
  call('HSET', guard, 'layout', '1')
end
if is_current then
  call('HSET', guard, 'generation', ARGV[5], 'gate', gate)
elseif not state.live then
  call('HSET', guard, 'gate', 'closed')
end

if stream_type == 'none' then
  -- The only way to make an empty stream that has never had an entry. No user's group has a `/`.
  call('XGROUP', 'CREATE', stream, 'rsc/create', '0', 'MKSTREAM')
  call('XGROUP', 'DESTROY', stream, 'rsc/create')
end

-- A new entry at or below a cut would be taken for one of an earlier generation.
local shard, cut_field = describe(), 'cut:' .. ARGV[5]
local current_cut = (keeps_cut or not is_current) and call('HGET', guard, cut_field)
for _, lowest in ipairs({ ARGV[8], tombstone_last or '0-0', current_cut or '0-0' }) do
  if before(shard.last, lowest) and shard.is_cached then
    shard = describe(true)
  end
  if before(shard.last, lowest) then
    call('XSETID', stream, lowest)
    if shard.last_batch then
      call('HSET', guard, 'batches', digits(shard.surplus) .. ' ' .. shard.last_batch)
    end
    shard = describe(true)
  end
end
if tombstone_last then
  call('HDEL', guard, 'last')
end

local function sync_cuts()
  local wanted, writes, pruned = {}, {}, {}
  for cut_generation, id in string.gmatch(cuts, '(%d+)=(%S+)') do
    wanted['cut:' .. cut_generation] = id
  end
  for _, field in ipairs(fields_with('cut:')) do
    local cut_generation = tonumber(string.match(field, '^cut:(%d+)$') or '')
    if wanted[field] == call('HGET', guard, field) then
      wanted[field] = nil
    elseif cut_generation and cut_generation < generation and not wanted[field] then
      pruned[#pruned + 1] = field
    end
  end
  for field, id in pairs(wanted) do
    writes[#writes + 1] = field
    writes[#writes + 1] = id
  end
  drop_fields(pruned)
  in_pages(writes, function(...) call('HSET', guard, ...) end)
end

local digest = redis.sha1hex(ARGV[5] .. ' ' .. cuts)
if digest ~= cuts_digest then
  sync_cuts()
  call('HSET', guard, 'cuts-digest', digest)
end
if is_current and gate ~= 'sealed' then
  call('HDEL', guard, cut_field)
elseif is_current and not current_cut then
  call('HSET', guard, cut_field, shard.last)
end

