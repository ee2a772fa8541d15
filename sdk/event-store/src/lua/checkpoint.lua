-- Takes a bucket over for a projection's grant, and moves the projection's checkpoint there forward.
--
-- KEYS: the bucket, and the mark's log segment. ARGV: a mark, the projection's field, its group's incarnation, the
-- grant's epoch.
-- Returns a word, the checkpoint, and the mark up to which the feed has every commit.

local bucket, mark, field, group, epoch = KEYS[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local problem, head, stored, relayed = read_bucket(bucket, field, 'relayed')
local its_group, its_epoch, its_mark = match(stored or ('0 0 ' .. START), '^(%d+) (%d+) (.+)$')
its_group, its_epoch = tonumber(its_group), tonumber(its_epoch)
if problem or its_group > group or (its_group == group and its_epoch > epoch) then
  return { problem or 'deposed', START, START }
elseif not has_commit(KEYS[2], head, mark) then
  -- Such a checkpoint would hide the commits that take the lost ones' numbers.
  return { 'lost', START, START }
end

if its_group == group and number_of(its_mark) > number_of(mark) then
  mark = its_mark
end
local text = ARGV[4] .. ' ' .. ARGV[5] .. ' ' .. mark
if text ~= stored then
  touch(bucket)
  call('HSET', bucket, field, text)
end
return { 'ok', mark, relayed or START }
