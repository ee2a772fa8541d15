-- What the stream and its Redis groups hold.
--
-- A group's *count* at a position is the number of records ever added to the stream, less those that it holds after
-- the position. Redis derives lag from it. A count may be wrong, so trimming never relies on one.

-- Every Redis group on the stream by name, ours or not. A shard can have thousands, so the fields are read by index,
-- which is faster.
local function redis_groups()
  local groups = {}
  for _, row in ipairs(call('XINFO', 'GROUPS', stream)) do
    groups[row[2]] = { name = row[2], consumers = row[4], pending = row[6], position = row[8], read = row[10] or nil }
  end
  return groups
end

-- A group's pending entries, or nil if the stream has no such group. Unlike `redis_groups`, it looks at no other.
local function pending_count(name)
  return redis.pcall('XPENDING', stream, name)[1]
end

local function entry_at(id)
  return read_range('XRANGE', id, id, 1)[1]
end

-- The entry that holds the record `id`, or nil. A batch lies within one millisecond.
local function entry_holding(id)
  local entry = read_range('XRANGE', id, (split_id(id)), 1)[1]
  return entry and not before(id, first_id(entry[1], records_in(entry))) and entry or nil
end

-- Makes a function that gives the count at `position`. If the next record is in a batch, its header tells. If not, the
-- position is not inside one either, and `walk` counts about `most` entries.
local function counter(walk)
  return function(shard, position, most)
    if shard.has_batches and before(position, shard.last_batch) then
      local id, _, records, added = peek(shard, 'XRANGE', '(' .. position, '+')
      if added then
        return math.max(math.min(added, shard.added) - records_after(position, id, records), 0)
      end
    end
    return walk(shard, position, most)
  end
end

local count_from_tail = counter(function(shard, position, most)
  local after = count_range('(' .. position, '+', most, most * ENTRY_BYTES)
  return after and shard.added - after
end)

local count_from_head = counter(function(shard, position, most)
  local through = count_range('-', position, most, most * ENTRY_BYTES)
  return through and shard.removed + through
end)

-- The count at `position`, or nil. The `stored` count is used if it is plausible.
local function count_at(shard, position, stored, most)
  if not shard.newest or not before(position, shard.newest) then
    return shard.added
  elseif before(position, shard.first) then
    return shard.removed
  elseif stored and not shard.holes and stored > shard.removed and stored < shard.added then
    return stored
  end
  return tonumber(memoized(shard, 'count ' .. position .. ' ' .. most, function()
    local count = count_from_tail(shard, position, most) or count_from_head(shard, position, most)
    return count and digits(count) or '?'
  end))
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

-- Acknowledges records out of order. A former XREADGROUP reader may have left a batch pending under its last record's id.
-- That stands for all of its records, so only a commit through it may acknowledge it.
local function acknowledge_ahead(name, ids)
  local has_batches, plain = call('HGET', guard, 'batches'), {}
  for _, id in ipairs(ids) do
    local entry = has_batches and #pending_ids(name, id, id, 1) > 0 and entry_at(id)
    if not (entry and batch_of(entry)) then
      plain[#plain + 1] = id
    end
  end
  acknowledge(name, plain)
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
    if not shard.holes or i == PAGE or holds(shard, id) then
      return id
    end
  end
  return nil
end

local function next_unread(shard, group)
  return oldest_pending(shard, group) or id_after(shard, group.position)
end

-- Removing a consumer forgets its pending entries. One that holds none loses nothing, and comes back
-- with its next XREADGROUP.
local function drop_consumers(name, even_with_pending)
  for _, row in ipairs(call('XINFO', 'CONSUMERS', stream, name)) do
    local consumer = to_map(row)
    if even_with_pending or consumer['pending'] == 0 then
      call('XGROUP', 'DELCONSUMER', stream, name, consumer['name'])
    end
  end
end

