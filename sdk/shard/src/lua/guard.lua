-- The guard's fields. Every script starts with this file.
--
-- A script that fails keeps what it wrote, so each decides first and writes afterwards. None has a
-- `#!lua` header, with which Redis would refuse it whole on full memory.

local stream, guard = KEYS[1], KEYS[2]
local call = redis.call
local LAYOUT = '1'
local HIGHEST_ID = '18446744073709551615-18446744073709551615'

-- Set by the scripts that add records, which full memory must be able to refuse. See `allow_writes`.
local stores_records = false

-- Lua itself would print 10^14 as 1e+14.
local function digits(number)
  return string.format('%.0f', number)
end

local function now_ms()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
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

-- The guard, or nil, and the values of the further fields asked for.
local function read_guard(...)
  local row = call('HMGET', guard, 'layout', 'cluster', 'incarnation', 'version', 'generation', 'gate', ...)
  if not row[1] then
    return nil
  elseif row[1] ~= LAYOUT then
    error({ err = 'LAYOUT the guard was written by a newer release; upgrade this program' })
  end
  return {
    cluster = row[2],
    incarnation = tonumber(row[3]),
    version = tonumber(row[4]),
    generation = tonumber(row[5]),
    gate = row[6],
    live = row[6] ~= 'removed' and row[6] ~= 'deleted',
  }, unpack(row, 7)
end

-- On full memory Redis refuses only a script's first write, and never a deletion. After this one,
-- which deletes nothing, the small writes that let readers free memory get through.
local function allow_writes()
  call('HDEL', guard, '')
end

-- The bell is a hint, so a user who may not publish still writes.
local function ring()
  redis.pcall('SPUBLISH', guard, '')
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

-- Empties the guard for another stream. The key stays: a migrating slot would not take it back. So does
-- the list of dead letters' keys, until they are swept.
local function wipe_guard()
  call('HSET', guard, 'layout', LAYOUT)
  local fields = {}
  for _, field in ipairs(call('HKEYS', guard)) do
    if field ~= 'layout' and field ~= 'letter-keys' then
      fields[#fields + 1] = field
    end
  end
  drop_fields(fields)
end

-- `position` and `read` count only while the group is claimed. `read` is nil if it is unknown.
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
