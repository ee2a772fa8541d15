-- Describes a shard that has a live guard.

-- Entries after the position are left out: whoever holds them, the next XREADGROUP gets them.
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

local function view()
  local state, names = read_guard('groups')
  local shard, actual, groups = describe(), redis_groups(), {}
  for _, name in ipairs(words(names)) do
    local group = actual[name]
    local known = group and parse_group(call('HGET', guard, 'group:' .. name))
    if known then
      groups[#groups + 1] = {
        name, known.incarnation, known.epoch, group.position,
        next_unread(shard, group) or false, group.pending, holders(shard, group), lag(shard, group) or false,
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
