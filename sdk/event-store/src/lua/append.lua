-- Decides appends, each by itself: by its event ids first, and then by its expected version.
--
-- KEYS, for each: the bucket, the log segment that follows the last commit seen, the aggregate's hash, and then for all
-- or none its list.
-- ARGV: the feed's format if lists are named, or ''. Then for each: the number of that commit, the expectation, the
-- end of the log entry, the number of events, and the events.
-- Returns for each a status, a number and the bucket's head.
--
-- An aggregate that begins while the feed is packed gets a list, for its first LISTED events. While it has no more than
-- UNINDEXED, an id is found by a search of the list, and the hash has neither ids nor `version`.

local KEYS, ARGV, pcall = KEYS, ARGV, pcall
local has_lists, packs, wrote, unwritten = ARGV[2] ~= '', ARGV[2] == 'packed', false, nil

if has_lists and not (redis.acl_check_cmd('LLEN', KEYS[4]) and redis.acl_check_cmd('LPOS', KEYS[4], '')) then
  return redis.error_reply('NOPERM a packed category needs the commands LLEN and LPOS; add +llen +lpos to the Redis ACL')
end

local function id_of(event)
  return sub(event, 9, 24)
end

-- An event as a list has it. It is longer than an id, so a search never takes it for one.
local function without_id(event)
  return sub(event, 1, 8) .. sub(event, 25)
end

-- The version in the aggregate's hash, and where that has each event's id.
local function look_up(aggregate, from, to)
  local places
  for page = from, to, PAGE do
    local ids = {}
    for at = page, math.min(page + PAGE - 1, to) do
      ids[#ids + 1] = id_of(ARGV[at])
    end
    for i, place in ipairs(call('HMGET', aggregate, unpack(ids))) do
      if place then
        places = places or {}
        places[page - from + i] = place
      end
    end
  end
  return call('HGET', aggregate, 'version'), places
end

-- Where a list has each event's id.
local function search(list, from, to)
  local places
  for at = from, to do
    local index = call('LPOS', list, id_of(ARGV[at]))
    if index then
      places = places or {}
      places[at - from + 1] = format('%d', index / 2 + 1)
    end
  end
  return places
end

local function meets(expected, version)
  return expected == version or expected == 'any' or (expected == 'exists' and version ~= '0')
end

-- The first version of the earlier append that this one repeats, or nil. Each event holds its index in its append, so
-- repeating only part of an append does not count. Only the time may differ.
local function repeated(aggregate, list, listed, expected, places, from, to)
  local first = tonumber(places[1] or '')
  if not first or not meets(expected, format('%d', first - 1)) then
    return nil
  end
  for at = from, to do
    local version = first + at - from
    local place = format('%d', version)
    if place ~= places[at - from + 1] then
      return nil
    end
    local stored = version <= listed and call('LINDEX', list, 2 * version - 1)
      or without_id(call('HGET', aggregate, place))
    if sub(stored, 9) ~= sub(ARGV[at], 25) then
      return nil
    end
  end
  return first
end

-- The first `room` events go to the list.
local function write_events(aggregate, list, room, first, from, to)
  local fields, parts, indexes = {}, {}, room == 0 or first + to - from > UNINDEXED
  if indexes and room > 0 and first - 1 <= UNINDEXED then
    for version = 1, first - 1 do
      fields[2 * version - 1], fields[2 * version] = call('LINDEX', list, 2 * version - 2), format('%d', version)
    end
  end
  for at = from, to do
    local version, event, n = format('%d', first + at - from), ARGV[at], #fields
    local id = id_of(event)
    if indexes then
      fields[n + 1], fields[n + 2] = id, version
    end
    if at - from < room then
      parts[2 * (at - from) + 1], parts[2 * (at - from) + 2] = id, without_id(event)
    else
      fields[n + 3], fields[n + 4] = version, event
    end
    if indexes and (n + 4 >= PAGE or at == to) then
      call('HSET', aggregate, 'version', version, unpack(fields))
      fields = {}
    end
  end
  for page = 1, #parts, PAGE do
    call('RPUSH', list, unpack(parts, page, math.min(page + PAGE - 1, #parts)))
  end
end

-- Most appends have one event, and this function is most of their cost: hence the shortcuts, and the numbers that
-- stay text.
local function append(key, arg, to)
  local bucket, aggregate, expected, entry, from = KEYS[key], KEYS[key + 2], ARGV[arg + 1], ARGV[arg + 2], arg + 4
  local list, row = has_lists and KEYS[key + 3], call('HMGET', bucket, 'layout', 'feed', 'forked', 'head')
  local layout, head = row[1], row[4] or START
  if (layout ~= '1' and layout ~= '2') or row[2] ~= ARGV[1] or row[3] then
    local problem = read_bucket(bucket)
    return problem == 'forked' and fork(bucket) or problem, 0, head
  end
  local last, seen = sub(head, 1, -18) + 0, ARGV[arg] + 0
  if last < seen then
    return 'behind', 0, head
  end
  unwritten = bucket
  if layout == '2' and not list then
    return 'needs-lists', 0, head
  end

  -- The hash is read whenever it may be written, so that a key of another type is found before the first write.
  local listed, id, version, places = list and count_listed(list) or 0, from == to and sub(ARGV[from], 9, 24)
  if listed == 0 or listed + to - from >= UNINDEXED then
    if id then
      row = call('HMGET', aggregate, 'version', id)
      version, places = row[1], row[2] and { row[2] }
    else
      version, places = look_up(aggregate, from, to)
    end
  end
  local room = 0
  if version then
    room = listed > 0 and listed == version + 0 and LISTED - listed or 0
  elseif listed > 0 then
    version, places, room = format('%d', listed), search(list, from, to), LISTED - listed
  else
    version, room = '0', packs and LISTED or 0
  end
  local place = last % SEGMENT
  if places then
    local first = repeated(aggregate, list, listed, expected, places, from, to)
    return first and 'repeated' or 'reused', first or next(places), head
  elseif not meets(expected, version) then
    return 'conflict', version, head
  elseif last - place > seen then
    return 'moved-on', 0, head
  end

  -- The first write, and so the only one that can be refused.
  local first = format('%d', version + 1)
  local length = call('RPUSH', KEYS[key + 1], first .. ' ' .. entry)
  wrote = true
  if length ~= place + 1 then
    call('RPOP', KEYS[key + 1])
    return fork(bucket), 0, head
  elseif room > 0 and layout == '1' then
    call('HSET', bucket, 'layout', '2')
  end
  if not id or (room > 0 and listed == UNINDEXED) then
    write_events(aggregate, list, room, first + 0, from, to)
  elseif room == 0 then
    call('HSET', aggregate, 'version', first, first, ARGV[from], id, first)
  else
    call('RPUSH', list, id, without_id(ARGV[from]))
    if listed > UNINDEXED then
      call('HSET', aggregate, 'version', first, id, first)
    end
  end
  head = format('%d %.16s', last + 1, entry)
  call('HSET', bucket, 'head', head)
  return 'stored', first, head
end

local replies, reply, arg = {}, 1, 3
for key = 1, #KEYS, has_lists and 4 or 3 do
  local to = arg + 3 + ARGV[arg + 3]
  local ran, status, number, head = pcall(append, key, arg, to)
  if not ran then
    status, number, head = 'error', 0, type(status) == 'table' and status.err or status
  end
  replies[reply], replies[reply + 1], replies[reply + 2], reply, arg = status, number, head, reply + 3, to + 1
end
if unwritten and not wrote then
  touch(unwritten)
end
return replies
