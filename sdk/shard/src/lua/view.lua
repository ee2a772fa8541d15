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

-- What the guard has for each of these groups, or false.
local function guarded_groups(names)
  local fields, groups = {}, {}
  for i, name in ipairs(names) do
    fields[i] = 'group:' .. name
  end
  in_pages(fields, function(...)
    for _, text in ipairs(call('HMGET', guard, ...)) do
      groups[#groups + 1] = parse_group(text) or false
    end
  end)
  return groups
end

-- The Redis groups that `only` names, or nil if one is missing. Redis can only list all groups at once, so that is
-- avoided where the position is already known: this call has just set it, or an owner has claimed it and nothing is
-- pending.
local function find_groups(only, guarded)
  local found, all = {}, nil
  for i, name in ipairs(only.names) do
    local pending = guarded[i] and pending_count(name)
    local known = only.moved and only.moved[name] or (pending == 0 and guarded[i].claimed and guarded[i])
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
  local state, letter_keys, lost = read_guard('letter-keys', 'lost')
  local names = only and only.names or words(call('HGET', guard, 'groups'))
  local guarded, groups = guarded_groups(names), {}
  local actual = only and find_groups(only, guarded)
  if only and not actual then
    return view(shard)
  end
  actual = actual or redis_groups()
  for i, name in ipairs(names) do
    local group, known = actual[name], guarded[i]
    if group and known then
      groups[#groups + 1] = {
        name, known.incarnation, known.epoch, group.position,
        next_unread(shard, group) or false, group.pending, holders(shard, group), lag(shard, group) or false,
        letter_keys and count_letters(digits(known.incarnation)) or 0,
      }
    end
  end
  local cut = state.gate == 'sealed' and call('HGET', guard, 'cut:' .. digits(state.generation))
  return {
    state.version, state.generation, state.gate, cut,
    shard.length, shard.added, shard.first or false, shard.last, tonumber(words(lost)[1] or '0'), groups,
    shard.has_batches and 1 or 0, only and 1 or 0, only and id_after(shard, only.after) or false,
  }
end
