-- A bucket's fields. Every script on a bucket starts with this file, and has the feed's incarnation in ARGV[1].
--
-- Redis does not roll back a script that fails, so each decides first and writes afterwards. None has a `#!lua`
-- header, with which full memory would refuse a retry before it is recognised as one.
--
-- A commit id is the commit's number and its random token. The token tells it from a later commit that took the same
-- number after a rollback.
--
-- In layout 2 an aggregate may have a list beside its hash. The list has its first events, each as two elements: the
-- id, and the rest. A caller names lists only once it knows that there may be some, and 'needs-lists' tells it so.

local call, format, match, sub = redis.call, string.format, string.match, string.sub
local START = '0 0000000000000000'

local function number_of(commit_id)
  return tonumber(sub(commit_id, 1, -18))
end

-- Returns why the bucket must not be written or false, its head, and the values of any further fields asked for.
local function read_bucket(bucket, ...)
  local row = call('HMGET', bucket, 'layout', 'feed', 'forked', 'head', ...)
  local problem = false
  if not row[1] then
    problem = 'missing'
  elseif row[1] ~= '1' and row[1] ~= '2' then
    error({ err = 'LAYOUT the bucket was written by a newer release; upgrade this program' })
  elseif row[2] ~= ARGV[1] then
    problem = 'deleted'
  elseif row[3] then
    problem = 'forked'
  end
  return problem, row[4] or START, unpack(row, 5)
end

-- How many events are in an aggregate's list, if one is named.
local function count_listed(list)
  return list and math.floor(call('LLEN', list) / 2) or 0
end

-- Whether the log has this commit. `segment` is where it belongs, unless the id is START.
local function has_commit(segment, head, commit_id)
  local number = number_of(commit_id)
  if number == 0 then
    return true
  end
  local entry = number <= number_of(head) and call('LINDEX', segment, (number - 1) % SEGMENT)
  return entry and match(entry, ' (%x+)') == sub(commit_id, -16)
end

-- Writes without changing anything, since a WAIT after a script that wrote nothing need not wait. Full memory
-- refuses only a script's first write, and never a deletion, so this also lets later writes through.
local function touch(bucket, layout)
  call('HDEL', bucket, '')
  call('HSET', bucket, 'layout', layout or call('HGET', bucket, 'layout'))
end

-- Marks the bucket as forked. It writes every time, so that the WAIT that follows confirms it: a primary that has
-- been replaced without knowing it also lacks commits, but no replica confirms its writes.
local function fork(bucket)
  touch(bucket)
  call('HSET', bucket, 'forked', '1')
  return 'forked'
end
