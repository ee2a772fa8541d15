-- The data of an indexed cache, and the only ways to change it. A value and its rows come and go together.
--
-- VALUES  a hash: id -> packed version, idle ms, last ms, packed prefixes, JSON
-- EXPIRY  a sorted set: id, by the ms at which it expires
-- ROWS    a sorted set in byte order: prefix .. id. A prefix is an index and a term, and each value also has ALL.
-- LOADS   a sorted set in the order of events: '+' .. subject where its load began, and, only while one is under
--         way, '-' .. subject where it changed. A subject is a prefix, or ALL .. id. The lease is in META.

local VALUES, EXPIRY, ROWS, LOADS = KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local ALL = '\0'

-- If one key was evicted or deleted, the others would give wrong answers.
local present = redis.call('EXISTS', VALUES, EXPIRY, ROWS)
if present > 0 and (present < 3 or not log.incarnation) then
  redis.call('UNLINK', VALUES, EXPIRY, ROWS)
  present = 0
end
local fields = redis.call('HMGET', META, 'indexes', 'bytes', 'tick')
local indexes, bytes, tick = fields[1], present > 0 and tonumber(fields[2]) or 0, tonumber(fields[3]) or 0
local changed = false

local function next_tick()
  tick, changed = tick + 1, true
  return int(tick)
end

local function size_of(id, record, prefixes)
  return 2 * #record + (#prefixes + 2) * (#id + OVERHEAD)
end

local function is_live(id)
  return (tonumber(redis.call('ZSCORE', EXPIRY, id)) or 0) > NOW
end

local function remove(id)
  local record = redis.call('HGET', VALUES, id)
  if record then
    local prefixes = split(split(record)[4])
    for _, prefix in ipairs(prefixes) do
      redis.call('ZREM', ROWS, prefix .. id)
    end
    redis.call('HDEL', VALUES, id)
    redis.call('ZREM', EXPIRY, id)
    bytes, changed = bytes - size_of(id, record, prefixes), true
  end
end

local function store(id, packed_prefixes, json, idle, max_age)
  local last, prefixes = NOW + max_age, split(packed_prefixes)
  -- First, since this is the write that full memory refuses.
  redis.call('HINCRBY', META, 'tick', 0)
  remove(id)
  local record = pack({ next_tick(), idle, int(last), packed_prefixes, json })
  redis.call('HSET', VALUES, id, record)
  redis.call('ZADD', EXPIRY, int(NOW + life(idle, last)), id)
  for _, prefix in ipairs(prefixes) do
    redis.call('ZADD', ROWS, 0, prefix .. id)
  end
  bytes = bytes + size_of(id, record, prefixes)
end

-- Up to a page of the ids that have a prefix, in order, after one of them or from the start.
local function ids_with(prefix, after)
  local rows = redis.call('ZRANGEBYLEX', ROWS, '(' .. prefix .. after, '(' .. prefix .. '\255', 'LIMIT', 0, PAGE_ROWS)
  for i, row in ipairs(rows) do
    rows[i] = string.sub(row, #prefix + 1)
  end
  return rows
end

-- The holder of a subject's lease and the tick at which it began, if it has not ended.
local function lease_of(subject)
  local holder, ends = string.match(redis.call('HGET', META, 'l:' .. subject) or '', '(%S+) (%d+)')
  local began = holder and tonumber(ends) > NOW and redis.call('ZSCORE', LOADS, '+' .. subject)
  if began then
    return holder, began
  end
end

local function end_lease(subject)
  redis.call('HDEL', META, 'l:' .. subject)
  redis.call('ZREM', LOADS, '+' .. subject)
end

-- Removes up to `count` expired values, and as many events that no lease precedes.
local function sweep(count)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', EXPIRY, '-inf', int(NOW), 'LIMIT', 0, count)) do
    remove(id)
  end
  for _, event in ipairs(redis.call('ZRANGE', LOADS, 0, count - 1)) do
    local subject = string.sub(event, 2)
    if string.sub(event, 1, 1) == '-' then
      redis.call('ZREM', LOADS, event)
    elseif lease_of(subject) then
      break
    else
      end_lease(subject)
    end
  end
end

-- Ends every script. The keys go with the last value.
local function save()
  if changed then
    ignore_full_memory()
    redis.call('HSET', META, 'bytes', int(bytes), 'tick', int(tick))
    local longest = (redis.call('ZRANGE', EXPIRY, -1, -1, 'WITHSCORES')[2] or NOW) - NOW
    for _, key in ipairs({ VALUES, EXPIRY, ROWS }) do
      redis.call('PEXPIRE', key, int(longest + 1))
    end
    outlive(math.max(longest + 1, LEASE_MS))
  end
end

-- Records the indexes, unless others are. Follows `begin`.
local function define(wanted)
  if not indexes then
    redis.call('HSET', META, 'indexes', wanted)
    indexes, changed = wanted, true
  end
end

