-- Decides appends, each by itself: by its event ids first, and then by its expected version.
--
-- KEYS, for each: the bucket, the log segment that follows the last commit seen, and the aggregate.
-- ARGV, for each: the number of that commit, the expectation, the end of the log entry, the number of events, and the
-- events.
-- Returns for each a status, a number and the bucket's head.

local KEYS, ARGV, pcall = KEYS, ARGV, pcall
local wrote, unwritten = false, nil

local function id_of(event)
  return sub(event, 9, 24)
end

-- The aggregate's version, and where it has each event's id.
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

local function meets(expected, version)
  return expected == version or expected == 'any' or (expected == 'exists' and version ~= '0')
end

-- The first version of the earlier append that this one repeats, or nil. Each event holds its index in its append, so
-- repeating only part of an append does not count. Only the time may differ.
local function repeated(aggregate, expected, places, from, to)
  local first = tonumber(places[1] or '')
  if not first or not meets(expected, format('%d', first - 1)) then
    return nil
  end
  for at = from, to do
    local place = places[at - from + 1]
    if place ~= format('%d', first + at - from) or sub(call('HGET', aggregate, place), 9) ~= sub(ARGV[at], 9) then
      return nil
    end
  end
  return first
end

local function write_events(aggregate, first, from, to)
  local fields = {}
  for at = from, to do
    local version, n = format('%d', first + at - from), #fields
    fields[n + 1], fields[n + 2], fields[n + 3], fields[n + 4] = version, ARGV[at], id_of(ARGV[at]), version
    if n + 4 >= PAGE or at == to then
      call('HSET', aggregate, 'version', version, unpack(fields))
      fields = {}
    end
  end
end

-- Most appends have one event, and this function is most of their cost: hence the shortcuts, and the numbers that
-- stay text.
local function append(key, arg, to)
  local bucket, aggregate, expected, entry, from = KEYS[key], KEYS[key + 2], ARGV[arg + 1], ARGV[arg + 2], arg + 4
  local row = call('HMGET', bucket, 'layout', 'feed', 'forked', 'head')
  local head = row[4] or START
  if row[1] ~= '1' or row[2] ~= ARGV[1] or row[3] then
    local problem = read_bucket(bucket)
    return problem == 'forked' and fork(bucket) or problem, 0, head
  end
  local last, seen = sub(head, 1, -18) + 0, ARGV[arg] + 0
  if last < seen then
    return 'behind', 0, head
  end
  unwritten = bucket

  local id, version, places = from == to and sub(ARGV[from], 9, 24)
  if id then
    row = call('HMGET', aggregate, 'version', id)
    version, places = row[1], row[2] and { row[2] }
  else
    version, places = look_up(aggregate, from, to)
  end
  version = version or '0'
  local place = last % SEGMENT
  if places then
    local first = repeated(aggregate, expected, places, from, to)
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
  elseif id then
    call('HSET', aggregate, 'version', first, first, ARGV[from], id, first)
  else
    write_events(aggregate, first + 0, from, to)
  end
  head = format('%d %.16s', last + 1, entry)
  call('HSET', bucket, 'head', head)
  return 'stored', first, head
end

local replies, arg = {}, 2
for key = 1, #KEYS, 3 do
  local to = arg + 3 + ARGV[arg + 3]
  local ran, status, number, head = pcall(append, key, arg, to)
  if not ran then
    status, number, head = 'error', 0, type(status) == 'table' and status.err or status
  end
  replies[key], replies[key + 1], replies[key + 2], arg = status, number, head, to + 1
end
if unwritten and not wrote then
  touch(unwritten)
end
return replies
