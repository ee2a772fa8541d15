-- Makes a shard what the leader says it should be. Version, generation and epochs only rise.
--
-- ARGV: cluster, incarnation, version, fresh, generation, gate, the cuts as `generation=id` words, the
-- highest of them, max-len, overflow. Then for each group: name, incarnation, epoch, rewind, the version
-- of its reset or 0, and the reset's id or `$`.

local cluster, incarnation, version = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local fresh, generation, gate, cuts = ARGV[4] == '1', tonumber(ARGV[5]), ARGV[6], ARGV[7]
local FIRST_GROUP, GROUP_ARGS = 11, 6

local guard_type, stream_type = call('TYPE', guard).ok, call('TYPE', stream).ok
local state, names, cuts_digest, tombstone_last
if guard_type == 'hash' then
  state, names, cuts_digest, tombstone_last = read_guard('groups', 'cuts-digest', 'last')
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
local orphaned = same and state.live and stream_type == 'none'
local found = same and state.live and not orphaned and state.version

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
  state, names, cuts_digest, tombstone_last = nil, nil, nil, nil
end

if orphaned then
  -- These vouch for records that are gone. Without its sequence, a producer learns of the loss.
  local stale = {}
  for _, field in ipairs(call('HKEYS', guard)) do
    if string.find(field, '^producer:') or string.find(field, '^acked:') then
      stale[#stale + 1] = field
    end
  end
  drop_fields(stale)
end

-- An append may have opened the next generation before the leader came to.
local leads = not state or generation >= state.generation
local keeps_cut = state and state.gate == 'sealed' and gate == 'sealed' and generation == state.generation
local news = not found or (leads and (generation > state.generation or gate ~= state.gate))
call('HSET', guard, 'cluster', cluster, 'incarnation', ARGV[2], 'version', ARGV[3],
  'max-len', ARGV[9], 'overflow', ARGV[10])
if leads then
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
local own_cut = (keeps_cut or not leads) and call('HGET', guard, cut_field)
for _, floor in ipairs({ ARGV[8], tombstone_last or '0-0', own_cut or '0-0' }) do
  if before(shard.last, floor) then
    call('XSETID', stream, floor)
    shard.last = floor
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
  local fields = call('HGETALL', guard)
  for i = 1, #fields, 2 do
    local field = fields[i]
    local cut_generation = tonumber(string.match(field, '^cut:(%d+)$') or '')
    if wanted[field] == fields[i + 1] then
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
if leads and gate ~= 'sealed' then
  call('HDEL', guard, cut_field)
elseif leads and not own_cut then
  call('HSET', guard, cut_field, shard.last)
end

local actual = redis_groups()

local function forget_reading(name)
  call('HDEL', guard, 'acked:' .. name, 'skipped:' .. name, 'attempts:' .. name, 'count:' .. name)
end

local function destroy_group(name)
  call('XGROUP', 'DESTROY', stream, name)
  call('HDEL', guard, 'group:' .. name)
  forget_reading(name)
  actual[name], news = nil, true
end

local function move(name, position)
  set_position(name, position, count_at(shard, position, nil, COUNT_ENTRIES))
end

local function rewind(group)
  drop_trimmed_pending(shard, group.name)
  if shard.holes then
    for _, id in ipairs(pending_ids(group.name, '-', shard.deleted, PENDING_SCAN)) do
      if not entry_at(id) then
        acknowledge(group.name, { id })
      end
    end
  end
  local oldest = oldest_pending(shard, group)
  if oldest then
    local previous = call('XREVRANGE', stream, '(' .. oldest, '-', 'COUNT', 1)[1]
    move(group.name, previous and previous[1] or '0-0')
  end
end

local function sync_group(name, group_incarnation, epoch, rewinds, reset, target)
  local stored = call('HGET', guard, 'group:' .. name)
  local group = parse_group(stored)
  if group and group.incarnation < group_incarnation then
    destroy_group(name)
    stored, group = nil, nil
  end
  group = group or { incarnation = group_incarnation, epoch = 0, reset = 0, position = '0-0' }
  if not actual[name] then
    call('XGROUP', 'CREATE', stream, name, '0', 'ENTRIESREAD', digits(shard.removed))
    group.claimed = false
  end
  local raises = epoch > group.epoch
  if raises then
    group.epoch, group.claimed = epoch, false
  end
  -- A repair carries no reset that was confirmed, so a late copy of its version must not make that one again.
  if reset > group.reset and found ~= version then
    group.reset, group.claimed = reset, false
    drop_consumers(name, true)
    forget_reading(name)
    move(name, (target == '$' or before(shard.last, target)) and shard.last or target)
  elseif raises and rewinds and actual[name] and actual[name].pending > 0 then
    rewind(actual[name])
  end
  local text = format_group(group)
  if text ~= stored then
    call('HSET', guard, 'group:' .. name, text)
    news = true
  end
end

local listed, is_listed = {}, {}
for at = FIRST_GROUP, #ARGV, GROUP_ARGS do
  local name = ARGV[at]
  listed[#listed + 1], is_listed[name] = name, true
  sync_group(name, tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), ARGV[at + 3] == '1',
    tonumber(ARGV[at + 4]), ARGV[at + 5])
end
for _, name in ipairs(words(names)) do
  if not is_listed[name] then
    destroy_group(name)
  end
end
listed = table.concat(listed, ' ')
if listed ~= names then
  call('HSET', guard, 'groups', listed)
end

if news then
  ring()
end
return { 'ok', found or false, view(), call('HGET', guard, 'letter-keys') }
