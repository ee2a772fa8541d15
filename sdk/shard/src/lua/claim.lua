-- Raises the guard to a grant's epoch, and returns where its reader starts.
--
-- ARGV: the grant, then the last id that the reader has seen or '', and 1 if it has found different records under ids
-- that it had already read.

local seen, forked = ARGV[5], ARGV[6] == '1'
local denied, group, actual = load_group(true)
if denied then
  return { denied }
end

local deposes = group.epoch < epoch
local shard = describe()
if shard.has_batches and actual.consumers > 0 then
  -- XREADGROUP counts a batch as one record.
  group.read = nil
end
local count = count_at(shard, group.position, group.read, COUNT_ENTRIES)
local missed = count and group.read and math.max(count - group.read, 0) or 0
if count or (group.read and group.read >= shard.added) then
  group.read = count
end
group.epoch, group.claimed = epoch, true

allow_writes()
call('HSET', guard, group_field, format_group(group))
set_position(name, group.position, group.read)
local orphans = false
if actual.pending > 0 then
  missed = missed + drop_trimmed_pending(shard, name)
  orphans = #pending_ids(name, '-', group.position, 1) > 0
end
if actual.consumers > 0 then
  drop_consumers(name, false)
end
if deposes then
  notify()
end

-- Whether `seen`, which the shard lacks, was trimmed or deleted before the group had committed it.
local function was_removed()
  local exact, overflow, overrun = describe(true), unpack(call('HMGET', guard, 'overflow', 'overrun'))
  if not before(exact.deleted, seen) then
    return true
  elseif exact.removed == 0 or before(exact.last, seen) or (exact.first and before(exact.first, seen)) then
    return false
  elseif overrun and not before(overrun, seen) then
    return true
  elseif missed > 0 then
    -- Only this call knows of `missed`, and its reply may be lost, so store what a repeat needs.
    call('HSET', guard, 'overrun', seen)
  end
  return missed > 0 or overflow == 'drop-oldest'
end

-- The number of the last loss that the leader announced. False if the group was created after it, or if an earlier
-- grant was already told.
local function announcement()
  local announced, told = unpack(call('HMGET', guard, 'announced', 'told:' .. name))
  local number, version = unpack(words(announced))
  if not number or tonumber(version) < group.incarnation then
    return false
  elseif words(told)[1] ~= number then
    call('HSET', guard, 'told:' .. name, number .. ' ' .. ARGV[4])
  elseif words(told)[2] ~= ARGV[4] then
    return false
  end
  return tonumber(number)
end

local intact = seen == '' or not forked and (not before(group.position, seen) or holds(shard, seen))
local rolled_back = not intact and (forked or not was_removed())
if rolled_back then
  report_loss(seen, false)
  -- After a failover, only the leader knows whether the record can have been acknowledged. If so, it announces the loss.
  rolled_back = not was_failover(seen)
end
local acked = keep_acked(group.position, {})
if deposes then
  call('HDEL', guard, 'skipped:' .. name)
end
for _, id in ipairs(words(call('HGET', guard, 'skipped:' .. name))) do
  acked[#acked + 1] = id
end
return {
  'ok', group.position, group.read or false, orphans and 1 or 0, intact and 1 or 0, missed, acked,
  rolled_back and 1 or 0, announcement(),
}
