-- One step of counting a group's lag where that is unknown, as after a seek into the middle of a long shard.
--
-- The guard keeps a cursor: an id, and the count just before it. The cursor starts at the tail and moves down until
-- it meets the group's position, so each entry is counted once, whoever asks and however fast the group reads.
--
-- ARGV: a grant with the highest epoch. Returns 1 if another step is needed.

local denied, group = load_group()
if denied then
  return 0
end
local shard, field = describe(), 'count:' .. name
-- Entries deleted from the middle make every count a guess.
if shard.holes or count_at(shard, group.position, group.read, LAG_COUNT_ENTRIES) then
  return 0
end

local cursor, count = unpack(words(call('HGET', guard, field)))
if not cursor or not before(group.position, cursor) or before(shard.last, cursor) then
  cursor, count = nil, shard.added
end
local passed, reached = walk_down(cursor and '(' .. cursor or '+', group.position)
allow_writes()
if reached then
  call('HSET', guard, field, reached .. ' ' .. digits(count - passed))
  return 1
end
call('HDEL', guard, field)
for _, own in ipairs(group.slices and group.slices.all() or { group }) do
  if own.position == group.position then
    own.read = count - passed
  end
end
end_claims(name, group)
return 0
