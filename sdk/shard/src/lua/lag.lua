-- How many records the stream's Redis groups have yet to acknowledge.

-- The pending entries up to the position that the stream still holds, or nil.
local function count_pending(shard, group)
  if group.pending == 0 or not shard.first then
    return 0
  end
  local summary = call('XPENDING', stream, group.name)
  if not shard.holes and not before(summary[2], shard.first) and not before(group.position, summary[3]) then
    return group.pending
  end
  local most = shard.holes and LAG_COUNT_ENTRIES or PENDING_SCAN
  local ids, count = pending_ids(group.name, shard.first, group.position, most), 0
  if #ids == most then
    return nil
  end
  for _, id in ipairs(ids) do
    if shard.holes and bytes_read > COUNT_BYTES then
      -- The memos let a later call get further.
      return nil
    elseif not shard.holes or holds(shard, id) then
      count = count + 1
    end
  end
  return count
end

-- Entries that are pending or after the position, or nil.
local function lag(shard, group)
  -- XREADGROUP counts a batch as one record.
  local stored = not (shard.has_batches and (group.consumers or 0) > 0) and group.read
  local count = count_at(shard, group.position, stored, LAG_COUNT_ENTRIES)
  local pending = count and count_pending(shard, group)
  return pending and shard.added - count + pending
end

-- A group's lag, or an upper bound on it. An XDEL makes the lag unknown until the hole is trimmed, but can only leave
-- the group's count too low, so that count still gives a bound. Using the shard's length instead would stop producers
-- until then.
local function max_lag(shard, group)
  local counted = group.read and group.read < shard.added and shard.added - group.read + group.pending
  return lag(shard, group) or math.min(counted or shard.length, shard.length)
end

-- What the slowest group has not read.
local function unread()
  local shard, most = describe(), nil
  for _, group in pairs(redis_groups()) do
    most = math.max(most or 0, max_lag(shard, group))
  end
  return most or shard.length
end

