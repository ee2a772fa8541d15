-- Checks a reader's grant. `fetch.rs` makes the same checks on a plain read of the guard.
--
-- ARGV begins: incarnation, group, the group's incarnation, epoch.

local name, epoch = ARGV[2], tonumber(ARGV[4])
local group_field, acked_field = 'group:' .. name, 'acked:' .. name

-- Returns why the grant is denied, or else nil, the group and the guard.
local function check_grant()
  local incarnation, group_incarnation = tonumber(ARGV[1]), tonumber(ARGV[3])
  local state, text = read_guard(group_field)
  local group = parse_group(text)
  local refusal = check_incarnation(state, incarnation)
  if refusal then
    return refusal
  elseif not state.live then
    -- This shard was removed, but the stream still exists. A grant made after the removal is for a shard that will be
    -- created again.
    return epoch > state.version and 'no-guard' or 'fenced'
  elseif not group then
    -- If the guard was synced after the group's creation and lacks the group, the group was deleted.
    return state.version >= group_incarnation and 'gone' or 'no-guard'
  elseif group.incarnation ~= group_incarnation then
    return group.incarnation > group_incarnation and 'gone' or 'no-guard'
  elseif group.epoch > epoch then
    return 'fenced'
  end
  return nil, group, state
end

-- Like `check_grant`, and the grant must also have been claimed.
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

-- Like `check_grant`, but it also finds the group's position, and returns the Redis group in place of the guard.
--
-- While a claim holds, the position is the guard's, because a deposed XREADGROUP reader can still move Redis's.
-- Otherwise it is Redis's. `is_claim` says that the caller ends the claim of a lower epoch.
local function load_group(is_claim)
  local denied, group = check_grant()
  local actual = not denied and call('EXISTS', stream) == 1 and redis_groups()[name]
  if not actual then
    return denied or 'no-guard'
  elseif not group.claimed or (is_claim and group.epoch < epoch) then
    group.position, group.read = actual.position, actual.read
  end
  return nil, group, actual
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
