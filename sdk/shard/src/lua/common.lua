-- Helpers for every script but the appends, which are kept short: Lua creates each function again on every call.

local HIGHEST_ID = '18446744073709551615-18446744073709551615'

-- Whether the shard and its guard exist, are live, and belong to this incarnation.
local function is_live_shard(state, incarnation)
  return state and state.live and state.incarnation == incarnation and call('EXISTS', stream) == 1
end

-- Whether entry id `a` is below `b`. The parts have 64 bits, so they are compared as text.
local function before(a, b)
  if a == b then
    return false
  end
  local a_dash, b_dash = string.find(a, '-', 1, true), string.find(b, '-', 1, true)
  if a_dash ~= b_dash then
    return a_dash < b_dash
  elseif #a ~= #b and string.sub(a, 1, a_dash) == string.sub(b, 1, a_dash) then
    return #a < #b
  end
  return a < b
end

-- Calls `act` with the items of `list` as arguments, an even number at a time.
local function in_pages(list, act)
  for from = 1, #list, PAGE do
    act(unpack(list, from, math.min(from + PAGE - 1, #list)))
  end
end

local function drop_fields(fields)
  in_pages(fields, function(...) call('HDEL', guard, ...) end)
end

-- Empties the guard for another stream. The key is not deleted, because a slot that is migrating away would not
-- accept it again. The list of dead-letter keys stays until they are purged.
local function wipe_guard()
  call('HSET', guard, 'layout', call('HGET', guard, 'layout') or '1')
  local fields = {}
  for _, field in ipairs(call('HKEYS', guard)) do
    if field ~= 'layout' and field ~= 'letter-keys' then
      fields[#fields + 1] = field
    end
  end
  drop_fields(fields)
end

-- Parses a `group:` field. `position` and `read` are valid only while the group is claimed. `read` is nil if it is
-- unknown.
local function parse_group(text)
  if not text then
    return nil
  end
  local incarnation, epoch, claimed, reset, position, read =
    string.match(text, '^(%d+) (%d+) ([01]) (%d+) (%S+) (%S+)$')
  return {
    incarnation = tonumber(incarnation),
    epoch = tonumber(epoch),
    claimed = claimed == '1',
    reset = tonumber(reset),
    position = position,
    read = tonumber(read),
  }
end

local function format_group(group)
  return string.format('%.0f %.0f %d %.0f %s %s', group.incarnation, group.epoch, group.claimed and 1 or 0,
    group.reset, group.position, group.read and digits(group.read) or '?')
end

local function words(text)
  local list = {}
  for word in string.gmatch(text or '', '%S+') do
    list[#list + 1] = word
  end
  return list
end

local function count_letters(group_incarnation)
  return tonumber(words(call('HGET', guard, 'letters:' .. group_incarnation))[1] or '0')
end
