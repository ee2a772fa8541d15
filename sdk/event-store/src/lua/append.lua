-- Decides appends, each by itself: by its event ids first, and then by its expected version. The appends of one bucket
-- share the commands that read it and move its head.
--
-- KEYS, for each bucket: the bucket, and the log segment that follows the last commit seen. Then for each of its appends
-- the aggregate's hash, and for all or none its list.
-- ARGV: the feed's format if lists are named, or ''; the plan; and every event, which for a packed feed lacks its id.
--
-- The plan is one argument, as each costs Redis nearly half as much as a command. For each bucket it has the number of
-- that commit and how many appends follow. For each append it has the expectation, the number of events, the end of the
-- log entry, and the events' ids.
--
-- Returns for each bucket its appends' outcomes, and then its head. An outcome is the first version that was stored, or
-- else a status with a number or an error's text.
--
-- An aggregate that begins while the feed is packed gets a list, for its first LISTED events. While it has no more than
-- UNINDEXED, an id is found by a search of the list, and the hash has neither ids nor `version`.

-- The expectations that are no version.
local ANY, EXISTS = -1, -2

local KEYS, ARGV, pcall, take = KEYS, ARGV, pcall, struct.unpack
local has_lists, packs, plan = ARGV[2] ~= '', ARGV[2] == 'packed', ARGV[3]

if has_lists and not (redis.acl_check_cmd('LLEN', KEYS[4]) and redis.acl_check_cmd('LPOS', KEYS[4], '')) then
  return redis.error_reply('NOPERM a packed category needs the commands LLEN and LPOS; add +llen +lpos to the Redis ACL')
end

local function meets(expected, version)
  return expected == version or expected == ANY or (expected == EXISTS and version > 0)
end

-- An event as a hash has it.
local function with_id(event, id)
  return packs and sub(event, 1, 8) .. id .. sub(event, 9) or event
end

-- An event as a list has it. It is longer than an id, so a search never takes it for one.
local function without_id(event)
  return packs and event or sub(event, 1, 8) .. sub(event, 25)
end

-- The version in the aggregate's hash, and where that has each id.
local function look_up(aggregate, ids)
  local places
  for page = 1, #ids, PAGE do
    for i, place in ipairs(call('HMGET', aggregate, unpack(ids, page, math.min(page + PAGE - 1, #ids)))) do
      if place then
        places = places or {}
        places[page - 1 + i] = place + 0
      end
    end
  end
  return call('HGET', aggregate, 'version'), places
end

-- The first version of the earlier append that this one repeats, or nil. Each event holds its index in its append, so
-- repeating only part of an append does not count. Only the time may differ.
local function repeated(aggregate, list, listed, expected, places, from, count)
  local first = places[1]
  if not first or not meets(expected, first - 1) then
    return nil
  end
  for i = 1, count do
    local version = first + i - 1
    if version ~= places[i] then
      return nil
    end
    local stored = version <= listed and sub(call('LINDEX', list, 2 * version - 1), 9)
      or sub(call('HGET', aggregate, format('%d', version)), 25)
    if stored ~= sub(ARGV[from + i - 1], packs and 9 or 25) then
      return nil
    end
  end
  return first
end

-- The first `room` events go to the list.
local function write_events(aggregate, list, room, first, from, ids)
  local fields, parts, indexes = {}, {}, room == 0 or first + #ids - 1 > UNINDEXED
  if indexes and room > 0 and first - 1 <= UNINDEXED then
    for version = 1, first - 1 do
      fields[2 * version - 1], fields[2 * version] = call('LINDEX', list, 2 * version - 2), format('%d', version)
    end
  end
  for i = 1, #ids do
    local version, id, event, n = indexes and format('%d', first + i - 1), ids[i], ARGV[from + i - 1], #fields
    if indexes then
      fields[n + 1], fields[n + 2] = id, version
    end
    if i <= room then
      parts[2 * i - 1], parts[2 * i] = id, without_id(event)
    else
      fields[n + 3], fields[n + 4] = version, with_id(event, id)
    end
    if indexes and (n + 4 >= PAGE or i == #ids) then
      call('HSET', aggregate, 'version', version, unpack(fields))
      fields = {}
    end
  end
  for page = 1, #parts, PAGE do
    call('RPUSH', list, unpack(parts, page, math.min(page + PAGE - 1, #parts)))
  end
end

-- The bucket at hand. `refusal` is the outcome of all its remaining appends. `last` is the number of its last commit,
-- and `last_entry` that commit's log entry if this call made it.
local bucket, segment, seen, layout, head, refusal, last, last_entry
local wrote, unwritten

-- Returns why the bucket takes no appends, if so.
local function check_bucket()
  local row = call('HMGET', bucket, 'layout', 'feed', 'forked', 'head')
  layout, head = row[1], row[4] or START
  if (layout ~= '1' and layout ~= '2') or row[2] ~= ARGV[1] or row[3] then
    local problem = read_bucket(bucket)
    return { problem == 'forked' and fork(bucket) or problem, 0 }
  end
  last = sub(head, 1, -18) + 0
  if last < seen then
    return { 'behind', 0 }
  end
  unwritten = bucket
  if layout == '2' and not has_lists then
    return { 'needs-lists', 0 }
  end
end

-- Most appends have one event, and this function is most of their cost. So such an append has no table of `ids`.
local function append(aggregate, list, expected, entry, from, count, id, ids)
  -- The hash is read whenever it may be written, so that a key of another type is found before the first write.
  local listed, version, places = list and count_listed(list) or 0, nil, nil
  if listed == 0 or listed + count > UNINDEXED then
    if ids then
      version, places = look_up(aggregate, ids)
    else
      local row = call('HMGET', aggregate, 'version', id)
      version, places = row[1], row[2] and { row[2] + 0 }
    end
  end
  local room
  if version then
    version = version + 0
    room = listed > 0 and listed == version and LISTED - listed or 0
  elseif listed > 0 then
    version, room, places = listed, LISTED - listed, nil
    for i = 1, count do
      local index = call('LPOS', list, ids and ids[i] or id)
      if index then
        places = places or {}
        places[i] = index / 2 + 1
      end
    end
  else
    version, room = 0, packs and LISTED or 0
  end
  local place = last % SEGMENT
  if places then
    local first = repeated(aggregate, list, listed, expected, places, from, count)
    return { first and 'repeated' or 'reused', first or (next(places)) }
  elseif not meets(expected, version) then
    return { 'conflict', version }
  elseif last - place > seen then
    return { 'moved-on', 0 }
  end

  -- The first write, and so the only one that can be refused.
  local first = format('%d', version + 1)
  local length = call('RPUSH', segment, first .. ' ' .. entry)
  wrote = true
  if length ~= place + 1 then
    call('RPOP', segment)
    refusal = { fork(bucket), 0 }
    return refusal
  elseif room > 0 and layout == '1' then
    layout = '2'
    call('HSET', bucket, 'layout', layout)
  end
  if ids or (room > 0 and listed == UNINDEXED) then
    write_events(aggregate, list, room, version + 1, from, ids or { id })
  elseif room == 0 then
    call('HSET', aggregate, 'version', first, first, with_id(ARGV[from], id), id, first)
  else
    call('RPUSH', list, id, without_id(ARGV[from]))
    if listed > UNINDEXED then
      call('HSET', aggregate, 'version', first, id, first)
    end
  end
  last, last_entry = last + 1, entry
  return version + 1
end

-- Takes what `pcall` returns.
local function outcome_of(ran, outcome)
  if ran then
    return outcome
  end
  return { 'error', type(outcome) == 'table' and outcome.err or outcome }
end

local replies, reply, key, from, at = {}, 1, 1, 4, 1
while at <= #plan do
  local appends
  seen, appends, at = take('>dH', plan, at)
  bucket, segment, key, head, last_entry = KEYS[key], KEYS[key + 1], key + 2, START, nil
  refusal = outcome_of(pcall(check_bucket))
  for _ = 1, appends do
    local expected, count, entry, id, ids
    expected, count, entry, id, at = take('>dHHc0c16', plan, at)
    if count > 1 then
      ids = { id }
      for i = 2, count do
        ids[i], at = sub(plan, at, at + 15), at + 16
      end
    end
    replies[reply] = refusal
      or outcome_of(pcall(append, KEYS[key], has_lists and KEYS[key + 1], expected, entry, from, count, id, ids))
    reply, key, from = reply + 1, key + (has_lists and 2 or 1), from + count
  end
  if last_entry then
    head = format('%d %.16s', last, last_entry)
    call('HSET', bucket, 'head', head)
  end
  replies[reply], reply = head, reply + 1
end
if unwritten and not wrote then
  touch(unwritten)
end
return replies
