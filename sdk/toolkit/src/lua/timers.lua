-- Keeps a namespace's list of the names that the toolkit must delete when they expire.
--
-- KEYS[1]: a sorted set of key prefixes, by the microsecond at which each is next looked at. ARGV[1]: what to do.

local TIMERS = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function set(prefix, micros)
  -- Full memory allows any write after a deletion, and this list is how memory comes back.
  redis.call('ZREM', TIMERS, '')
  redis.call('ZADD', TIMERS, string.format('%d', micros), prefix)
end

local run = {}

function run.add(prefix)
  set(prefix, now)
end

-- Returns a ticket, the ms until the next name is due, and a page of those that are due. Other processes skip these
-- until the ticket expires.
function run.take()
  local due = redis.call('ZRANGE', TIMERS, 0, string.format('%d', now), 'BYSCORE', 'LIMIT', 0, TIMER_PAGE)
  local ticket = now + TIMER_LEASE_US
  for _, prefix in ipairs(due) do
    set(prefix, ticket)
  end
  local first = redis.call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2] or ticket
  return { ticket, math.max(0, math.ceil((first - now) / 1000)), due }
end

-- Schedules the next check, or with no ms left removes the name. A name that was added again since it was taken
-- stays.
function run.settle(prefix, ticket, ms)
  if tonumber(redis.call('ZSCORE', TIMERS, prefix)) ~= tonumber(ticket) then
    return
  elseif tonumber(ms) > 0 then
    set(prefix, now + ms * 1000)
  else
    redis.call('ZREM', TIMERS, prefix)
  end
end

return run[ARGV[1]](unpack(ARGV, 2))
