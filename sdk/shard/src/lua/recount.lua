-- One step toward a group's count where that is unknown, as after a seek into the middle of a long shard.
--
-- The guard keeps a mark: an id, and the count just before it. It starts at the tail and comes down to meet
-- the position, so the work is done once, whoever asks and however fast the group reads.
--
-- ARGV: a grant whose epoch is above all. Returns 1 if another step is needed.

local denied, group = check_grant()
local actual = not denied and call('EXISTS', stream) == 1 and redis_groups()[name]
if not actual then
  return 0
end
if not group.claimed then
  group.position, group.read = actual.position, actual.read
end
local shard, field = describe(), 'count:' .. name
-- Entries deleted from the middle make every count a guess.
if shard.holes or count_at(shard, group.position, group.read, GLANCE_ENTRIES) then
  return 0
end

local mark, count = unpack(words(call('HGET', guard, field)))
if not mark or not before(group.position, mark) or before(shard.last, mark) then
  mark, count = nil, shard.added
end
local passed, reached = walk_down(mark and '(' .. mark or '+', '(' .. group.position)
allow_writes()
if reached then
  call('HSET', guard, field, reached .. ' ' .. digits(count - passed))
  return 1
end
call('HDEL', guard, field)
group.read = count - passed
void_claim(name, group)
return 0
