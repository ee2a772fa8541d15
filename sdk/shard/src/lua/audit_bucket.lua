-- Checks that a bucket still has a commit that the leader has seen, and marks it as forked if not.
--
-- KEYS: the bucket, and that commit's log segment unless there is no commit. ARGV: the commit's number and token, and
-- its index in the segment.
-- Returns the head, or nothing if commits were lost. It always writes, so a WAIT after it confirms either answer.

local bucket, call = KEYS[1], redis.call
local layout, forked, head = unpack(call('HMGET', bucket, 'layout', 'forked', 'head'))
if not layout then
  return false
end
head = head or '0 0000000000000000'

local number, token = string.match(head, '^(%d+) (%x+)$')
local ahead = number - ARGV[1]
local lost = forked or ahead < 0 or (ahead == 0 and token ~= ARGV[2])
if not lost and ahead > 0 and KEYS[2] then
  -- If the ACL denies LINDEX, only the head is checked.
  local entry = redis.pcall('LINDEX', KEYS[2], ARGV[3])
  lost = type(entry) ~= 'table' and string.match(entry or '', ' (%x+)') ~= ARGV[2]
end

-- Full memory allows any write after a deletion.
call('HDEL', bucket, '')
call('HSET', bucket, 'layout', layout)
if lost then
  call('HSET', bucket, 'forked', '1')
end
return not lost and head
