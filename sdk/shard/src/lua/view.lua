-- Describes a shard that has a live guard.

-- The consumers that have pending entries, each with its oldest. Entries after the position are left out, since the
-- next XREADGROUP delivers them again whoever has them now.
local function holders(shard, group)
  local found = {}
  if group.pending > 0 and shard.first then
    local consumers = call('XPENDING', stream, group.name)[4]
    for i = 1, math.min(#consumers, HOLDERS) do
      local name = consumers[i][1]
      local oldest = call('XPENDING', stream, group.name, shard.first, group.position, 1, name)[1]
      if oldest then
        found[#found + 1] = { name, oldest[1] }
      end
    end
  end
  return found
end

-- The guard's field of one kind for each of these groups, or false.
local function group_fields(kind, names)
  local fields, texts = {}, {}
  for i, name in ipairs(names) do
    fields[i] = kind .. name
  end
  in_pages(fields, function(...)
    for _, text in ipairs(call('HMGET', guard, ...)) do
      texts[#texts + 1] = text
    end
  end)
  return texts
end

-- What the guard has for each of these groups, or false.
local function guarded_groups(names, has_slices)
  local groups, indexes = group_fields('group:', names), has_slices and group_fields('slices:', names) or {}
  for i, text in ipairs(groups) do
    groups[i] = parse_group(text) or false
    if text and indexes[i] then
      open_slices(names[i], groups[i], indexes[i])
    end
  end
  return groups
end

-- One group, from its Redis group and what the guard knows.
local function view_group(shard, group, known, has_letter_keys, has_outputs)
  local pending, slices = group.pending, known.slices
  if slices then
    group = { name = group.name, position = known.position, read = known.read, pending = 0 }
  end
  local letters, mirror, unread = 0, nil, lag(shard, group)
  if has_letter_keys then
    local incarnation = digits(known.incarnation)
    letters, mirror = unpack(call('HMGET', guard, 'letters:' .. incarnation, 'held:' .. incarnation))
    letters = tonumber(words(letters)[1] or '0')
  end
  local held, listed = mirror and parse_held_totals(mirror), slices and {}
  if slices then
    for i, slice in ipairs(slices.all()) do
      listed[i] = { string.format('%04x-%04x', slice.first, slice.last), slice.epoch, slice.position }
    end
    unread = unread and math.min(unread, math.max(shard.added - slices.passed, 0))
  end
  local row = {
    group.name, known.incarnation, known.epoch, group.position, next_unread(shard, group) or false, pending,
    holders(shard, group), unread and unread + (held and held.records or 0) or false, letters,
  }
  local outputs = has_outputs and call('HGET', guard, 'outputs:' .. digits(known.incarnation))
  if held or slices or outputs then
    row[10], row[11] = listed or {}, held and { held.keys, held.records, held.bytes, held.keyless } or {}
    row[12] = outputs and words(outputs)[1] or false
  end
  return row
end

-- The Redis groups that `only` names, or nil if one is missing. Redis can only list all groups at once, so that is
-- avoided where the position is already known: this call has just set it, the group has slices, or an owner has
-- claimed it and nothing is pending.
local function find_groups(only, guarded)
  local found, all = {}, nil
  for i, name in ipairs(only.names) do
    local pending = guarded[i] and pending_count(name)
    local is_guarded = pending and (guarded[i].slices or (pending == 0 and guarded[i].claimed))
    local known = only.moved and only.moved[name] or (is_guarded and guarded[i])
    if not pending then
      return nil
    elseif known then
      found[name] = { name = name, position = known.position, read = known.read, pending = pending }
    else
      all = all or redis_groups()
      found[name] = all[name]
    end
  end
  return found
end

-- With `only`, the view has just the groups in `only.names`, and ends with the first id after `only.after`.
local function view(shard, only)
  local state, letter_keys, lost, arrivals, has_slices, has_outputs, producers =
    read_guard('letter-keys', 'lost', 'arrivals', 'has-slices', 'has-outputs', 'sources')
  local names = only and only.names or words(call('HGET', guard, 'groups'))
  local guarded, groups = guarded_groups(names, has_slices), {}
  local actual = only and find_groups(only, guarded)
  if only and not actual then
    return view(shard)
  end
  actual = actual or redis_groups()
  for i, name in ipairs(names) do
    local group, known = actual[name], guarded[i]
    if group and known then
      groups[#groups + 1] = view_group(shard, group, known, letter_keys, has_outputs)
    end
  end
  local cut = state.gate == 'sealed' and call('HGET', guard, 'cut:' .. digits(state.generation))
  return {
    state.version, state.generation, state.gate, cut,
    shard.length, shard.added, shard.first or false, shard.last, tonumber(words(lost)[1] or '0'), arrivals or 0, groups,
    shard.has_batches and 1 or 0, producers or 0, only and 1 or 0, only and id_after(shard, only.after) or false,
  }
end
