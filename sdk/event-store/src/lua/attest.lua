-- Checks that the bucket still has a commit that someone has seen, and notes how far the feed has come.
--
-- KEYS: the bucket, and that commit's log segment. ARGV: the commit's mark; 1 if the feed has every commit up to
-- it; then to move to another shard, the route that has ended and the next.
-- Returns a word, the head, the mark up to which the feed has every commit, and the route.

local bucket, mark = KEYS[1], ARGV[2]
local problem, head, relayed, route = read_bucket(bucket, 'relayed', 'route')
relayed, route = relayed or START, route or ''
if problem then
  return { problem, head, relayed, route }
end

local number = number_of(mark)
if number > 0 then
  local entry = number <= number_of(head) and call('LINDEX', KEYS[2], (number - 1) % SEGMENT)
  if not entry or match(entry, ' (%x+)') ~= sub(mark, -16) then
    return { fork(bucket), head, relayed, route }
  end
end

touch(bucket)
if ARGV[3] == '1' and number > number_of(relayed) then
  relayed = mark
  call('HSET', bucket, 'relayed', relayed)
end
if ARGV[4] == route then
  route = ARGV[5]
  call('HSET', bucket, 'route', route)
end
return { 'ok', head, relayed, route }
