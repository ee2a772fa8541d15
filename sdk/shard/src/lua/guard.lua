-- Reads a shard's guard. Every script on a shard starts with this file. KEYS: the shard's stream, and its guard.
--
-- Redis does not roll back a script that fails, so each script decides first and writes afterwards. None has a
-- `#!lua` header, with which Redis would refuse the whole script on full memory.

local stream, guard = KEYS[1], KEYS[2]
local call = redis.call

-- Set by the scripts that add records. Full memory must be able to refuse those, so the caches in `describe.lua` do
-- not call `allow_writes` for them.
local stores_records = false

-- Lua itself would print 10^14 as 1e+14.
local function digits(number)
  return string.format('%.0f', number)
end

local function now_ms()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the guard, or nil, followed by the values of any further fields asked for.
local function read_guard(...)
  local row = call('HMGET', guard, 'layout', 'cluster', 'incarnation', 'version', 'generation', 'gate', ...)
  if not row[1] then
    return nil
  elseif row[1] ~= '1' and row[1] ~= '2' then
    error({ err = 'LAYOUT the guard was written by a newer release; upgrade this program' })
  end
  return {
    layout = row[1],
    cluster = row[2],
    incarnation = tonumber(row[3]),
    version = tonumber(row[4]),
    generation = tonumber(row[5]),
    gate = row[6],
    live = row[6] ~= 'removed' and row[6] ~= 'deleted',
  }, unpack(row, 7)
end

-- Refuses a request for another incarnation of the stream: 'no-guard' if the guard has yet to be synced, and 'gone'
-- if the stream was deleted.
local function check_incarnation(state, incarnation)
  if not state or state.incarnation < incarnation then
    return 'no-guard'
  elseif state.incarnation > incarnation or state.gate == 'deleted' then
    return 'gone'
  end
end

-- On full memory Redis refuses only a script's first write, and never a deletion. This deletion of nothing lets the
-- script's later writes through, so that readers can still commit and free memory.
local function allow_writes()
  call('HDEL', guard, '')
end

-- Wakes the shard's readers. That is only a hint, so a user whose ACL denies publishing can still write.
local function notify(message)
  redis.pcall('SPUBLISH', guard, message or '')
end
