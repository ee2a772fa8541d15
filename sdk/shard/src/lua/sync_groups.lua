-- The second half of a sync: makes the shard's groups what the leader says they should be, and answers.

local actual = not base and redis_groups()
-- The groups that this call has positioned, those that are new to the guard, and whether it has destroyed one.
local moved, added, destroyed = {}, {}, false

local function forget_reading(name)
  call('HDEL', guard, 'acked:' .. name, 'skipped:' .. name, 'attempts:' .. name, 'count:' .. name)
end

local function destroy_group(name)
  local text, index = unpack(call('HMGET', guard, 'group:' .. name, 'slices:' .. name))
  if index then
    open_slices(name, {}, index).dissolve()
  end
  if text and call('HDEL', guard, 'outputs:' .. words(text)[1]) == 1 then
    drop_fields(fields_with('outbox:' .. words(text)[1] .. '/'))
  end
  call('XGROUP', 'DESTROY', stream, name)
  call('HDEL', guard, 'group:' .. name, 'told:' .. name, 'claim:' .. name, 'moved:' .. name)
  forget_reading(name)
  destroyed, must_notify = true, true
  if actual then
    actual[name] = nil
  end
end

local function move(name, position)
  moved[name] = { position = position, read = count_at(shard, position, nil, COUNT_ENTRIES) }
  set_position(name, position, moved[name].read)
end

-- Puts every slice at one position. They keep their epochs, so that each grant is fenced or not as before.
local function restart_slices(slices, position, read, forgets)
  for _, slice in ipairs(slices.all()) do
    if forgets then
      slices.drop(slice.first)
    end
    slice.position, slice.read, slice.ahead, slice.claimed = position, read, {}, false
    slices.put(slice)
  end
  slices.passed = 0
  slices.save()
  must_notify = true
end

-- Raises the ranges in `text`. `is_untouched` says that this call has not moved the Redis group.
local function raise_ranges(name, group, text, is_untouched)
  local has_raised = false
  for first, last, epoch in string.gmatch(text, ' (%x+)-(%x+)=(%d+)') do
    if not group.slices and tonumber(epoch) > group.epoch then
      begin_slices(name, group, is_untouched and actual and actual[name] or redis_groups()[name], shard)
    end
    if group.slices and raise_range(group.slices, tonumber(first, 16), tonumber(last, 16), tonumber(epoch)) then
      has_raised = true
    end
  end
  if has_raised then
    group.slices.save()
    must_notify, moved[name] = true, nil
  end
end

local function rewind(group)
  drop_trimmed_pending(shard, group.name)
  if shard.holes then
    for _, id in ipairs(pending_ids(group.name, '-', shard.deleted, PENDING_SCAN)) do
      if bytes_read > COUNT_BYTES then
        break
      elseif not holds(shard, id) then
        acknowledge(group.name, { id })
      end
    end
  end
  local oldest = oldest_pending(shard, group)
  if oldest then
    move(group.name, peek(shard, 'XREVRANGE', '(' .. oldest, '-') or '0-0')
  end
end

local function sync_group(name, group_incarnation, epochs, rewinds, reset, target, held_key)
  local stored, index = unpack(call('HMGET', guard, 'group:' .. name, 'slices:' .. name))
  local group, epoch = parse_group(stored), tonumber(epochs) or tonumber(string.match(epochs, '^%d+'))
  if not group then
    added[#added + 1] = name
  elseif group.incarnation < group_incarnation then
    destroy_group(name)
    stored, group = nil, nil
  elseif index then
    open_slices(name, group, index)
  end
  group = group or { incarnation = group_incarnation, epoch = 0, reset = 0, position = '0-0' }
  local pending = actual and actual[name] and actual[name].pending or (base and pending_count(name))
  if not pending then
    call('XGROUP', 'CREATE', stream, name, '0', 'ENTRIESREAD', digits(shard.removed))
    group.claimed = false
    if group.slices then
      restart_slices(group.slices, '0-0', shard.removed)
    end
  end
  local raises = epoch > group.epoch
  if group.slices and raise_range(group.slices, 0, LAST_POINT, epoch) then
    group.slices.save()
    must_notify = true
  elseif raises then
    group.epoch, group.claimed = epoch, false
  end
  if is_reset_due(group, reset) then
    group.reset, group.claimed = reset, false
    drop_consumers(name, true)
    forget_reading(name)
    move(name, (target == '$' or before(shard.last, target)) and shard.last or target)
    if group.slices then
      restart_slices(group.slices, moved[name].position, moved[name].read, true)
    end
    if held_key then
      call('UNLINK', held_key)
      call('HDEL', guard, 'held:' .. digits(group_incarnation))
    end
  elseif raises and rewinds and pending and pending > 0 and not group.slices then
    rewind((not index and actual or redis_groups())[name])
  end
  if not tonumber(epochs) then
    raise_ranges(name, group, epochs, not index and not moved[name])
  end
  if held_key and not stored then
    open_held(held_key, digits(group_incarnation)).save()
  end
  local text = format_group(group)
  if text ~= stored then
    call('HSET', guard, 'group:' .. name, text)
    must_notify = true
  end
end

local listed, is_listed = {}, {}
for at = FIRST_GROUP, #ARGV, GROUP_ARGS do
  local name = ARGV[at]
  listed[#listed + 1], is_listed[name] = name, true
  sync_group(name, tonumber(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3] == '1', tonumber(ARGV[at + 4]), ARGV[at + 5],
    KEYS[2 + #listed])
end

if not base then
  local names = call('HGET', guard, 'groups')
  for _, name in ipairs(words(names)) do
    if not is_listed[name] then
      destroy_group(name)
    end
  end
  if table.concat(listed, ' ') ~= names then
    call('HSET', guard, 'groups', table.concat(listed, ' '))
  end
elseif #added > 0 or ARGV[13] ~= '' then
  local names = call('HGET', guard, 'groups') or ''
  for _, name in ipairs(words(ARGV[13])) do
    destroy_group(name)
    local from, to = string.find(' ' .. names .. ' ', ' ' .. name .. ' ', 1, true)
    names = from and string.sub(names, 1, from - 1) .. string.sub(names, to) or names
  end
  call('HSET', guard, 'groups', #added > 0 and names .. ' ' .. table.concat(added, ' ') or names)
end

if must_notify then
  notify()
end
local only = base and { after = ARGV[12], names = listed, moved = moved }
return { 'ok', found or false, view(shard, only), (destroyed or not base) and call('HGET', guard, 'letter-keys') }
