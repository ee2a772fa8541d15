-- Describes a shard that has a live guard.

local function view()
  local state, names = read_guard('groups')
  local shard, actual, groups = describe(), redis_groups(), {}
  for _, name in ipairs(words(names)) do
    local group = actual[name]
    local known = group and parse_group(call('HGET', guard, 'group:' .. name))
    if known then
      groups[#groups + 1] = {
        name, known.incarnation, known.epoch, group.position,
        next_unread(shard, group) or false, group.pending, lag(shard, group) or false,
        count_letters(digits(known.incarnation)),
      }
    end
  end
  local cut = state.gate == 'sealed' and call('HGET', guard, 'cut:' .. digits(state.generation))
  return {
    state.version, state.generation, state.gate, cut,
    shard.length, shard.added, shard.first or false, shard.last, groups,
  }
end
