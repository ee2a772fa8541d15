-- Takes a bucket over for a projection's grant, and moves the projection's checkpoint there forward.
--
-- KEYS: the bucket, and the commit's log segment. ARGV: a commit id, the projection's field, its group's incarnation,
-- the grant's epoch.
-- Returns a status, the checkpoint, and the commit up to which the feed has them all.

local bucket, commit_id, field, group, epoch = KEYS[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local problem, head, stored, relayed = read_bucket(bucket, field, 'relayed')
local stored_group, stored_epoch, stored_id = match(stored or ('0 0 ' .. START), '^(%d+) (%d+) (.+)$')
stored_group, stored_epoch = tonumber(stored_group), tonumber(stored_epoch)
if problem or stored_group > group or (stored_group == group and stored_epoch > epoch) then
  return { problem or 'deposed', START, START }
elseif not has_commit(KEYS[2], head, commit_id) then
  -- The commit was lost. A checkpoint at it would skip the new commits that take the lost ones' numbers.
  return { 'lost', START, START }
end

if stored_group == group and number_of(stored_id) > number_of(commit_id) then
  commit_id = stored_id
end
local text = ARGV[4] .. ' ' .. ARGV[5] .. ' ' .. commit_id
if text ~= stored then
  touch(bucket)
  call('HSET', bucket, field, text)
end
return { 'ok', commit_id, relayed or START }
