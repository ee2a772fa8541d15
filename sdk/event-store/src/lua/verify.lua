-- Checks that the bucket still has a commit that someone has seen, and records how far the feed has it.
--
-- KEYS: the bucket, and that commit's log segment. ARGV: the commit's id; 1 if the feed has every commit up to it;
-- then, to move to another shard, the route that has ended and the next.
-- Returns a status, the head, the commit up to which the feed has them all, and the route.

local bucket, commit_id = KEYS[1], ARGV[2]
local problem, head, relayed, route = read_bucket(bucket, 'relayed', 'route')
relayed, route = relayed or START, route or ''
if problem == 'forked' or not (problem or has_commit(KEYS[2], head, commit_id)) then
  problem = fork(bucket)
end
if problem then
  return { problem, head, relayed, route }
end

touch(bucket)
if ARGV[3] == '1' and number_of(commit_id) > number_of(relayed) then
  relayed = commit_id
  call('HSET', bucket, 'relayed', relayed)
end
if ARGV[4] == route then
  route = ARGV[5]
  call('HSET', bucket, 'route', route)
end
return { 'ok', head, relayed, route }
