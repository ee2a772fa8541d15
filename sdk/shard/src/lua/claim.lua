-- Raises the guard to a grant's epoch, and returns where its reader starts.
--
-- ARGV: the grant, then the last id that the reader has seen or ''.

local seen = ARGV[5]
local denied, group = check_grant()
if denied then
  return { denied }
end
local actual = call('EXISTS', stream) == 1 and redis_groups()[name]
if not actual then
  return { 'no-guard' }
end

-- Since its claim the owner's position is the guard's: a deposed XREADGROUP reader can move Redis's.
local deposes = group.epoch < epoch
if deposes or not group.claimed then
  group.position, group.read = actual.position, actual.read
end
local shard = describe()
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
  ring()
end

local intact = seen == '' or not before(group.position, seen) or holds(shard, seen)
local acked = keep_acked(group.position, {})
if deposes then
  call('HDEL', guard, 'skipped:' .. name)
end
for _, id in ipairs(words(call('HGET', guard, 'skipped:' .. name))) do
  acked[#acked + 1] = id
end
return { 'ok', group.position, group.read or false, orphans and 1 or 0, intact and 1 or 0, missed, acked }
