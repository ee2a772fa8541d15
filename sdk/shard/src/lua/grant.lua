-- Checks a reader's grant. `fetch.rs` makes the same checks on a plain read of the guard.
--
-- ARGV begins: incarnation, group, the group's incarnation, and the epoch. If the grant is ordered by key, that is
-- followed by a space and its range, as in `15 0000-7fff`.

local name, epoch, first_point, last_point = ARGV[2], tonumber(ARGV[4]), 0, LAST_POINT
local by_key, group_field = not epoch, 'group:' .. name
if by_key then
  local number, first, last = string.match(ARGV[4], '^(%d+) (%x+)-(%x+)$')
  epoch, first_point, last_point = tonumber(number), tonumber(first, 16), tonumber(last, 16)
end

-- Returns why the grant is denied or else nil, the group, and the guard. A removed shard's denial has the guard too.
--
-- Where the grant is ordered by key and the group has slices, the caller compares the epochs.
local function check_grant()
  local incarnation, group_incarnation = tonumber(ARGV[1]), tonumber(ARGV[3])
  local state, text, index = read_guard(group_field, 'slices:' .. name)
  local group = parse_group(text)
  local refusal = check_incarnation(state, incarnation)
  if refusal then
    return refusal
  elseif not state.live then
    -- This shard was removed, but the stream still exists. A grant made after the removal is for a shard that will be
    -- created again.
    return epoch > state.version and 'no-guard' or 'fenced', nil, state
  elseif not group then
    -- If the guard was synced after the group's creation and lacks the group, the group was deleted.
    return state.version >= group_incarnation and 'gone' or 'no-guard'
  elseif group.incarnation ~= group_incarnation then
    return group.incarnation > group_incarnation and 'gone' or 'no-guard'
  elseif index then
    open_slices(name, group, index)
  end
  if group.epoch > epoch and not (by_key and group.slices) then
    return 'fenced'
  end
  return nil, group, state
end

-- Like `check_grant`, and the grant must also have been claimed. `group.own` is then its slice, or the group itself if
-- that has none.
local function check_claim()
  local denied, group, state = check_grant()
  if denied then
    return denied
  end
  local own = group.slices and group.slices.get(first_point)
  local claimed = by_key and own and own.last == last_point and own or not by_key and group
  if claimed and claimed.epoch > epoch then
    return 'fenced'
  elseif not claimed or claimed.epoch < epoch or not claimed.claimed then
    return 'unclaimed'
  end
  local probe = redis.pcall('XPENDING', stream, name, '-', '+', 1)
  if probe.err then
    if string.find(probe.err, 'NOGROUP', 1, true) then
      return 'no-guard'
    end
    error(probe)
  end
  group.has_pending, group.own = #probe > 0, own or group
  return nil, group, state
end

-- Like `check_grant`, but it also finds the group's position, and returns the Redis group before the guard.
--
-- While a claim holds or the group has slices, the position is the guard's, because a deposed XREADGROUP reader can
-- still move Redis's. Otherwise it is Redis's. `is_claim` says that the caller ends the claim of a lower epoch.
local function load_group(is_claim)
  local denied, group, state = check_grant()
  local actual = not denied and call('EXISTS', stream) == 1 and redis_groups()[name]
  if not actual then
    return denied or 'no-guard', nil, nil, state
  elseif not group.slices and (not group.claimed or (is_claim and group.epoch < epoch)) then
    group.position, group.read = actual.position, actual.read
  end
  return nil, group, actual, state
end

-- The number of this grant's latest claim, from the guard's `claim:` field. It is 0 if that is another grant's.
local function latest_claim(field)
  return tonumber(string.match(field or '', '^' .. ARGV[4] .. ' (%d+)$') or '0')
end

local function acked_field(own)
  return 'acked:' .. (own.suffix or name)
end

-- Adds `ids` to those that a slice or a group has acknowledged ahead, drops those that its position has passed, and
-- returns the rest. `most` limits only what is added, as a stage's outputs for a stored id must not be made again.
local function keep_acked(own, ids, most)
  local stored = call('HGET', guard, acked_field(own))
  local kept, known = {}, {}
  for _, list in ipairs({ words(stored), ids }) do
    for _, id in ipairs(list) do
      if (list ~= ids or #kept < (most or ACKED_IDS)) and not known[id] and before(own.position, id) then
        kept[#kept + 1], known[id] = id, true
      end
    end
  end
  if #kept > 0 then
    call('HSET', guard, acked_field(own), table.concat(kept, ' '))
  elseif stored then
    call('HDEL', guard, acked_field(own))
  end
  return kept
end

