-- Checks a reader's grant. `fetch.rs` makes the same checks on a plain read of the guard.
--
-- ARGV begins: incarnation, group, the group's incarnation, epoch.

local name, epoch = ARGV[2], tonumber(ARGV[4])
local group_field, acked_field = 'group:' .. name, 'acked:' .. name

-- The word that denies the grant, or else nil, the group and the guard.
local function check_grant()
  local incarnation, group_incarnation = tonumber(ARGV[1]), tonumber(ARGV[3])
  local state, text = read_guard(group_field)
  local group = parse_group(text)
  if not state or state.incarnation < incarnation then
    return 'no-guard'
  elseif state.incarnation > incarnation or state.gate == 'deleted' then
    return 'gone'
  elseif not state.live then
    -- The stream lives on. Only a grant made after the removal can still come true.
    return epoch > state.version and 'no-guard' or 'fenced'
  elseif not group then
    -- A guard that has been synced since the group's creation would have it, had it not been deleted.
    return state.version >= group_incarnation and 'gone' or 'no-guard'
  elseif group.incarnation ~= group_incarnation then
    return group.incarnation > group_incarnation and 'gone' or 'no-guard'
  elseif group.epoch > epoch then
    return 'fenced'
  end
  return nil, group, state
end

-- The same, for a grant that must have been claimed.
local function check_claim()
  local denied, group, state = check_grant()
  if denied then
    return denied
  elseif group.epoch < epoch or not group.claimed then
    return 'unclaimed'
  end
  local probe = redis.pcall('XPENDING', stream, name, '-', '+', 1)
  if probe.err then
    if string.find(probe.err, 'NOGROUP', 1, true) then
      return 'no-guard'
    end
    error(probe)
  end
  group.has_pending = #probe > 0
  return nil, group, state
end

-- Adds `ids` to those acknowledged ahead, drops those that `position` has passed, and returns the rest.
local function keep_acked(position, ids)
  local stored = call('HGET', guard, acked_field)
  local kept, known = {}, {}
  for _, list in ipairs({ words(stored), ids }) do
    for _, id in ipairs(list) do
      if #kept < ACKED_IDS and not known[id] and before(position, id) then
        kept[#kept + 1], known[id] = id, true
      end
    end
  end
  if #kept > 0 then
    call('HSET', guard, acked_field, table.concat(kept, ' '))
  elseif stored then
    call('HDEL', guard, acked_field)
  end
  return kept
end
