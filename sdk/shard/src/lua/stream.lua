-- What the stream and its Redis groups hold.
--
-- A group's *count* at a position is the entries that the stream was ever given, less those that it holds
-- after the position. Redis derives lag from it. No entry is ever removed on the strength of a count.

local function named(list)
  local map = {}
  for i = 1, #list, 2 do
    map[list[i]] = list[i + 1]
  end
  return map
end

local function describe()
  local info = named(call('XINFO', 'STREAM', stream))
  local first = info['first-entry'] and info['first-entry'][1]
  local deleted = info['max-deleted-entry-id']
  return {
    length = info['length'],
    added = info['entries-added'],
    removed = info['entries-added'] - info['length'],
    last = info['last-generated-id'],
    first = first,
    newest = info['last-entry'] and info['last-entry'][1],
    deleted = deleted,
    holes = first and before(first, deleted),
  }
end

-- Every Redis group on the stream by name, ours or not.
local function redis_groups()
  local groups = {}
  for _, row in ipairs(call('XINFO', 'GROUPS', stream)) do
    local info = named(row)
    groups[info['name']] = {
      name = info['name'],
      position = info['last-delivered-id'],
      read = info['entries-read'] or nil,
      pending = info['pending'],
      consumers = info['consumers'],
    }
  end
  return groups
end

local function entry_at(id)
  return call('XRANGE', stream, id, id)[1]
end

-- The bytes in the fields of some entries.
local function size_of(entries)
  local bytes = 0
  for _, entry in ipairs(entries) do
    for _, part in ipairs(entry[2]) do
      bytes = bytes + #part
    end
  end
  return bytes
end

-- The entries in a range, or nil if they are too many or too large to count.
local function count_range(from, to, most)
  local count, bytes = 0, 0
  while count <= most and bytes <= COUNT_BYTES do
    local entries = call('XRANGE', stream, from, to, 'COUNT', COUNT_STEP)
    count = count + #entries
    if #entries < COUNT_STEP then
      return count
    end
    bytes = bytes + size_of(entries)
    from = '(' .. entries[#entries][1]
  end
  return nil
end

local function count_from_tail(shard, position, most)
  local after = count_range('(' .. position, '+', most)
  return after and shard.added - after
end

local function count_from_head(shard, position, most)
  local through = count_range('-', position, most)
  return through and shard.removed + through
end

-- The count at `position`, or nil. `stored` is taken where nothing speaks against it.
local function count_at(shard, position, stored, most)
  if not shard.newest or not before(position, shard.newest) then
    return shard.added
  elseif before(position, shard.first) then
    return shard.removed
  elseif stored and not shard.holes and stored > shard.removed and stored < shard.added then
    return stored
  end
  return count_from_tail(shard, position, most) or count_from_head(shard, position, most)
end

local function set_position(name, position, count)
  call('XGROUP', 'SETID', stream, name, position, 'ENTRIESREAD', count and digits(count) or '-1')
end

local function pending_ids(name, from, to, most)
  local ids = call('XPENDING', stream, name, from, to, most)
  for i, row in ipairs(ids) do
    ids[i] = row[1]
  end
  return ids
end

local function acknowledge(name, ids)
  in_pages(ids, function(...) call('XACK', stream, name, ...) end)
end

-- Acknowledges pending entries that were trimmed away, which nobody else can. Returns how many.
local function drop_trimmed_pending(shard, name)
  local ids = pending_ids(name, '-', shard.first and '(' .. shard.first or '+', PENDING_SCAN)
  acknowledge(name, ids)
  return #ids
end

-- The oldest pending entry up to the position that the stream still holds. If that takes too long to
-- find, an id below it.
local function oldest_pending(shard, group)
  if group.pending == 0 or not shard.first then
    return nil
  end
  local ids = pending_ids(group.name, shard.first, group.position, shard.holes and PAGE or 1)
  for i, id in ipairs(ids) do
    if not shard.holes or i == PAGE or entry_at(id) then
      return id
    end
  end
  return nil
end

local function next_unread(shard, group)
  local pending = oldest_pending(shard, group)
  if pending or not shard.newest or not before(group.position, shard.newest) then
    return pending
  end
  return call('XRANGE', stream, '(' .. group.position, '+', 'COUNT', 1)[1][1]
end

-- The pending entries up to the position that the stream still holds, or nil.
local function count_pending(shard, group)
  if group.pending == 0 or not shard.first then
    return 0
  end
  local summary = call('XPENDING', stream, group.name)
  if not shard.holes and not before(summary[2], shard.first) and not before(group.position, summary[3]) then
    return group.pending
  end
  local most = shard.holes and GLANCE_ENTRIES or PENDING_SCAN
  local ids, count = pending_ids(group.name, shard.first, group.position, most), 0
  if #ids == most then
    return nil
  end
  for _, id in ipairs(ids) do
    if not shard.holes or entry_at(id) then
      count = count + 1
    end
  end
  return count
end

-- Entries that are pending or after the position, or nil.
local function lag(shard, group)
  local count = count_at(shard, group.position, group.read, GLANCE_ENTRIES)
  local pending = count and count_pending(shard, group)
  return pending and shard.added - count + pending
end

-- A group's lag, or the most that it can be. An XDEL makes the lag unknown until the hole is trimmed, but
-- can only leave the group's count too low. Taking the whole shard would stop producers for that long.
local function most_lag(shard, group)
  local counted = group.read and group.read < shard.added and shard.added - group.read + group.pending
  return lag(shard, group) or math.min(counted or shard.length, shard.length)
end

-- What the slowest group has not read.
local function unread()
  local shard, most = describe(), nil
  for _, group in pairs(redis_groups()) do
    most = math.max(most or 0, most_lag(shard, group))
  end
  return most or shard.length
end

-- Removing a consumer forgets its pending entries. One that holds none loses nothing, and comes back
-- with its next XREADGROUP.
local function drop_consumers(name, even_with_pending)
  for _, row in ipairs(call('XINFO', 'CONSUMERS', stream, name)) do
    local consumer = named(row)
    if even_with_pending or consumer['pending'] == 0 then
      call('XGROUP', 'DELCONSUMER', stream, name, consumer['name'])
    end
  end
end

-- Makes the owner claim again, which is how it learns what was changed behind its back.
local function void_claim(name, group)
  group.claimed = false
  set_position(name, group.position, group.read)
  call('HSET', guard, 'group:' .. name, format_group(group))
  ring()
end
