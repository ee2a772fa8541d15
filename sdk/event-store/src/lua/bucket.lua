-- A bucket's fields. Every script on a bucket starts with this file, and has the feed's incarnation in ARGV[1].
--
-- A script that fails keeps what it wrote, so each decides first and writes afterwards. None has a `#!lua`
-- header, with which full memory would refuse a retry before it is recognised.
--
-- A mark is the number of a commit and its random token, so a mark tells a commit from a later one that took
-- its number.

local call, format, match, sub = redis.call, string.format, string.match, string.sub
local START = '0 0000000000000000'

local function number_of(mark)
  return tonumber(sub(mark, 1, -18))
end

-- A word if the bucket must not be written, its head, and the values of the further fields asked for.
local function read_bucket(bucket, ...)
  local row = call('HMGET', bucket, 'layout', 'feed', 'forked', 'head', ...)
  local problem = false
  if not row[1] then
    problem = 'missing'
  elseif row[1] ~= '1' then
    error({ err = 'LAYOUT the bucket was written by a newer release; upgrade this program' })
  elseif row[2] ~= ARGV[1] then
    problem = 'deleted'
  elseif row[3] then
    problem = 'forked'
  end
  return problem, row[4] or START, unpack(row, 5)
end

-- Whether the log has the commit with this mark. `segment` is where it belongs, unless the mark is START.
local function has_commit(segment, head, mark)
  local number = number_of(mark)
  if number == 0 then
    return true
  end
  local entry = number <= number_of(head) and call('LINDEX', segment, (number - 1) % SEGMENT)
  return entry and match(entry, ' (%x+)') == sub(mark, -16)
end

-- Writes without changing anything, since a WAIT after a script that wrote nothing need not wait. Full memory
-- refuses only a script's first write, and never a deletion, so this also lets later writes through.
local function touch(bucket)
  call('HDEL', bucket, '')
  call('HSET', bucket, 'layout', '1')
end

-- It is written again whenever it is told, for the WAIT that follows: a primary that has been replaced without
-- knowing it also lacks commits, and no replica confirms what it says.
local function fork(bucket)
  touch(bucket)
  call('HSET', bucket, 'forked', '1')
  return 'forked'
end
