-- Begins every script: reads a log's meta hash, and defines the only ways to change it.
--
-- KEYS: the meta hash, the stream, then the script's own. The Pub/Sub channel has the stream's name.
-- ARGV: kind, writer id, the writer's counter, bytes of history, idle ms or 0, then the script's own.
--
-- Redis does not roll back a script that fails. Full memory can refuse only a script's first write, so the only other
-- thing to check before writing is the type of each key.
--
-- A `volatile-*` policy evicts any key that has a TTL. So a log that is to expire gets a TTL only under
-- `noeviction`. Otherwise its meta hash holds the time in `expires`, and the toolkit deletes it.
--
-- Converting between numbers and text is a large part of a script's cost, so each value is converted at most once.

local META, STREAM = KEYS[1], KEYS[2]
local KIND, WRITER, COUNTER = ARGV[1], ARGV[2], ARGV[3]

local function int(number)
  return string.format('%d', number)
end

-- Joins strings, each after its length.
local function pack(parts)
  if #parts == 1 then
    return struct.pack('>I4', #parts[1]) .. parts[1]
  end
  local packed = {}
  for i = 1, #parts do
    packed[2 * i - 1], packed[2 * i] = struct.pack('>I4', #parts[i]), parts[i]
  end
  return table.concat(packed)
end

local function split(packed)
  local parts, at = {}, 1
  while at <= #packed do
    parts[#parts + 1], at = struct.unpack('>I4c0', packed, at)
  end
  return parts
end

local time = redis.call('TIME')
local NOW_US = time[1] * 1000000 + time[2]
local NOW, NOW_US_TEXT = math.floor(NOW_US / 1000), int(NOW_US)

-- The reply's status. `timed` asks the caller to list the log for the sweeper.
local status = 'ok'

local meta =
  redis.call('HMGET', META, 'format', 'kind', 'incarnation', 'head', 'idle', 'w:' .. WRITER, 'expires', 'policy')
if meta[1] and tonumber(meta[1]) ~= FORMAT then
  return { 'format', meta[1] }
elseif meta[2] and meta[2] ~= KIND then
  return { 'kind', meta[2] }
end
-- A TTL overrules `expires`: a process of an earlier release that has the log open renews only that.
if meta[7] and NOW > tonumber(meta[7]) and redis.call('PTTL', META) < 0 then
  redis.call('UNLINK', unpack(KEYS))
  for i = 1, #meta do
    meta[i] = false
  end
end

-- `size` is the script's own count of the bytes in KEYS[3]. Without an incarnation, there is no log. `seq`, `stamp` and
-- `trim_point` are text.
local log = { incarnation = false, seq = '0', stamp = '0', trim_point = '0', bytes_since_trim = 0, size = 0 }
if meta[3] then
  local seq, stamp, trim_point, bytes_since_trim, size = string.match(meta[4], '(%d+) (%d+) (%d+) (%d+) (%d+)')
  -- If the data was deleted or evicted, the log is treated as gone too. Otherwise readers would keep what Redis has
  -- lost.
  if size == '0' or redis.call('EXISTS', KEYS[3] or META) == 1 then
    log.incarnation, log.seq, log.stamp = meta[3], seq, stamp
    log.trim_point, log.bytes_since_trim, log.size = trim_point, bytes_since_trim + 0, size + 0
  end
end

local function head()
  return log.seq .. ' ' .. log.stamp .. ' ' .. log.trim_point .. string.format(' %d %d', log.bytes_since_trim, log.size)
end

-- Lets the writes after it pass with full memory, as they do after any deletion.
local function ignore_full_memory()
  redis.call('HDEL', META, '')
end

-- Managed services refuse CONFIG, and some refuse this too.
local function eviction_policy()
  local info = redis.pcall('INFO', 'memory')
  return type(info) == 'string' and string.match(info, 'maxmemory_policy:(%S+)') or 'unknown'
end

-- Makes `keys`, of which the first is META, expire `ms` from now. No write that full memory must refuse may follow.
local function expire(keys, ms)
  local policy, read_at = string.match(meta[8] or '', '(%S+) (%d+)')
  if not policy or math.abs(NOW - read_at) > POLICY_MS then
    policy = eviction_policy()
    meta[8] = policy .. ' ' .. int(NOW)
    ignore_full_memory()
    redis.call('HSET', META, 'policy', meta[8])
  end
  local timed = policy ~= 'noeviction'
  if timed and redis.call('PTTL', META) >= 0 then
    -- A user who may not run PERSIST has to go on renewing the TTL.
    for i = 1, #keys do
      timed = timed and type(redis.pcall('PERSIST', keys[i])) == 'number'
    end
  end
  if timed then
    status = meta[7] and status or 'timed'
    meta[7] = int(NOW + ms)
    ignore_full_memory()
    redis.call('HSET', META, 'expires', meta[7])
    return
  elseif meta[7] then
    meta[7] = false
    redis.call('HDEL', META, 'expires')
  end
  ms = int(ms)
  for i = 1, #keys do
    redis.call('PEXPIRE', keys[i], ms)
  end
end

-- Lets every declared key live for the idle time from now, if there is one.
local function renew()
  if meta[5] then
    expire(KEYS, meta[5] + 0)
  end
end

-- Ends the opening of a handle. The log is listed for expiry again, in case its creator died before it could do that.
local function opened()
  status = meta[7] and 'timed' or status
end

-- Creates the log unless it exists. Comes before a script's first write to its own keys.
local function begin()
  if log.incarnation then
    redis.call('XLEN', STREAM)
  else
    local policy = eviction_policy()
    if string.sub(policy, 1, 7) == 'allkeys' then
      error({ err = 'POLICY it has maxmemory-policy ' .. policy .. ', which can evict the data of the toolkit; '
        .. 'set it to noeviction or a volatile-* policy' })
    end
    log.incarnation = string.sub(redis.sha1hex(WRITER .. NOW_US_TEXT), 1, 16)
    redis.call('HSET', META, 'format', FORMAT, 'kind', KIND, 'incarnation', log.incarnation, 'head', head())
    redis.call('UNLINK', STREAM)
  end
  if ARGV[5] ~= '0' and (ARGV[5] ~= meta[5]) then
    redis.call('HSET', META, 'idle', ARGV[5])
    meta[5] = ARGV[5]
  end
end

-- Adds one entry of `count` packed items, and notifies the readers. The caller saves `head()` before it ends.
--
-- The stamp is the time, and grows with each entry. Each entry also has its predecessor's, so a reader can tell the
-- history that it has followed from another with the same numbers, as after a failover.
local function add(count, items)
  local seq, stamp, least = int(log.seq + count), NOW_US_TEXT, log.stamp + 1
  if least > NOW_US + 1000000 then
    -- The clock has gone back. Steps of 1 would give every history the same stamps.
    stamp = int(least + tonumber(string.sub(redis.sha1hex(WRITER .. COUNTER .. stamp), 1, 2), 16))
  elseif least > NOW_US then
    stamp = int(least)
  end
  local entry = log.incarnation .. ' ' .. log.seq .. ' ' .. log.stamp .. ' ' .. seq .. ' ' .. stamp .. ' ' .. WRITER
    .. ' ' .. COUNTER .. '\n' .. items
  redis.call('XADD', STREAM, seq .. '-0', 'e', entry)
  log.seq, log.stamp, log.bytes_since_trim = seq, stamp, log.bytes_since_trim + #entry + OVERHEAD
  -- Whenever a whole history's bytes have been added since the trim point, everything before that point is trimmed. A
  -- reader that reloads must be able to catch up afterwards, so the history is no smaller than the data.
  if log.bytes_since_trim >= ARGV[4] + 0 and log.bytes_since_trim >= log.size then
    redis.call('XTRIM', STREAM, 'MINID', int(log.trim_point + 1))
    log.trim_point, log.bytes_since_trim = seq, 0
  end
  -- Readers also poll, so it is no failure if the ACL denies the channel.
  redis.pcall('SPUBLISH', STREAM, #entry <= NOTIFICATION_BYTES and entry or '')
end

-- Adds one entry with these items, unless there are none. `begin` has been called.
local function append(items)
  if #items > 0 then
    add(#items, pack(items))
    redis.call('HSET', META, 'head', head())
    renew()
  end
end

local function position()
  return (log.incarnation or '0') .. ' ' .. log.seq .. ' ' .. log.stamp
end
