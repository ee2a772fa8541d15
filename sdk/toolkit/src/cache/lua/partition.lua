-- Every operation on one partition of a cache. ARGV[6] names the operation, and ARGV[7] is the key.
--
-- KEYS[3], the key's entry, is a hash with either a value or a load's lease, so any write or removal of the value
-- also ends the lease. The entry is valid only while its `era` equals the partition's, which each clear changes.
-- Every change is logged for near caches: the key, or the empty string for all keys. An empty value is a cached
-- absence.

local ENTRY, KEY = KEYS[3], ARGV[7]
-- Where Redis may evict the entry, this field of META repeats its lease, and keeps a second loader waiting.
local LOADER = 'l:' .. KEY

local function era()
  return log.incarnation and log.incarnation .. ' ' .. (redis.call('HGET', META, 'clears') or 0)
end

local function entry(...)
  local fields = redis.call('HMGET', ENTRY, 'era', ...)
  if fields[1] and fields[1] == era() then
    return unpack(fields, 2)
  end
end

local function expire_in(ms)
  redis.call('PEXPIRE', ENTRY, int(ms))
  outlive(ms)
end

local function loader()
  local ends, holder, loader_era = string.match(meta[7] and redis.call('HGET', META, LOADER) or '', '(%d+) (%S+) (.+)')
  return ends and tonumber(ends) > NOW and loader_era == era() and holder
end

local function forget_loader()
  if meta[7] then
    redis.call('HDEL', META, LOADER)
  end
end

-- Each new load samples a few fields, so those of dead loaders stay a small share of all.
local function forget_dead_loaders()
  local sample = meta[7] and redis.call('HRANDFIELD', META, 8, 'WITHVALUES') or {}
  for i = 1, #sample, 2 do
    if string.sub(sample[i], 1, 2) == 'l:' and tonumber(string.match(sample[i + 1], '^%d+')) <= NOW then
      redis.call('HDEL', META, sample[i])
    end
  end
end

local function extend(caller)
  expire_in(LEASE_MS)
  if meta[7] then
    redis.call('HSET', META, LOADER, string.format('%d %s %s', NOW + LEASE_MS, caller, era()))
  end
end

local function set(value, idle, max_age)
  local last = NOW + max_age
  redis.call('HSET', ENTRY, 'era', era(), 'value', value, 'idle', idle, 'last', int(last))
  redis.call('HDEL', ENTRY, 'holder', 'stamp')
  forget_loader()
  append({ KEY })
  expire_in(life(idle, last))
end

-- Each write carries the number of its writer's last write whose outcome is unknown. No put up to that number may run
-- afterwards, or a delayed one could overwrite a newer value.
local function fence(last_in_doubt)
  local floor = tonumber(meta[6] and string.match(meta[6], '^%d+') or 0)
  if tonumber(last_in_doubt) > floor then
    redis.call('HSET', META, 'w:' .. WRITER, string.format('%s %d ', last_in_doubt, NOW_US))
    forget_idle_writers()
  end
  return floor
end

local run = {}

function run.open(ms)
  ignore_full_memory()
  begin()
  outlive(ms)
  opened()
end

-- Gives the log's position, and the value with the ms left to it and its idle time.
function run.get(slide)
  local value, idle, last = entry('value', 'idle', 'last')
  if not value then
    return { position(), false, 0, 0 }
  elseif slide == '1' and idle ~= '0' then
    expire_in(math.max(life(idle, last), 1))
  end
  return { position(), value, math.max(redis.call('PTTL', ENTRY), 0), idle }
end

function run.put(last_in_doubt, number, value, idle, max_age)
  begin()
  if tonumber(number) <= fence(last_in_doubt) then
    return 0
  end
  set(value, idle, max_age)
  return 1
end

function run.invalidate(last_in_doubt, _, ms)
  ignore_full_memory()
  begin()
  fence(last_in_doubt)
  redis.call('UNLINK', ENTRY)
  forget_loader()
  append({ KEY })
  outlive(ms)
  return 1
end

function run.clear(last_in_doubt, _, ms)
  ignore_full_memory()
  begin()
  fence(last_in_doubt)
  redis.call('HINCRBY', META, 'clears', 1)
  append({ '' })
  outlive(ms)
  return 1
end

-- The stamp is made here, so a claim that arrives again after an invalidation does not revive its lease.
function run.claim(caller)
  local value, holder, stamp = entry('value', 'holder', 'stamp')
  if value then
    return 'cached'
  elseif holder then
    return holder == caller and stamp or 'busy'
  elseif (loader() or caller) ~= caller then
    return 'busy'
  end
  ignore_full_memory()
  begin()
  redis.call('UNLINK', ENTRY)
  redis.call('HSET', ENTRY, 'era', era(), 'holder', caller, 'stamp', int(NOW_US))
  extend(caller)
  forget_dead_loaders()
  return int(NOW_US)
end

function run.renew(caller)
  if entry('holder') == caller or loader() == caller then
    extend(caller)
  end
end

function run.release(caller)
  if entry('holder') == caller then
    redis.call('UNLINK', ENTRY)
  end
  if loader() == caller then
    forget_loader()
  end
end

function run.fill(caller, claimed, value, idle, max_age)
  local holder, stamp = entry('holder', 'stamp')
  if holder == caller and stamp == claimed then
    set(value, idle, max_age)
  elseif loader() == caller then
    forget_loader()
  end
end

return run[ARGV[6]](unpack(ARGV, 8))
