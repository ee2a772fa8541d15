-- Reads an indexed cache, and keeps its leases. ARGV[6]: the caller's indexes. ARGV[7]: what to do.
--
-- A caller with other indexes gets the stored ones in place of a result.

if indexes and ARGV[6] ~= '' and ARGV[6] ~= indexes then
  return { indexes, false }
end

local function extend(subject, holder)
  redis.call('HSET', META, 'l:' .. subject, holder .. ' ' .. int(NOW + LEASE_MS))
  outlive(LEASE_MS)
  if not meta[7] then
    redis.call('PEXPIRE', LOADS, LEASE_MS)
  end
end

-- An id, its version, the ms left to it and its JSON.
local function read(id, slide)
  if not is_live(id) then
    remove(id)
    return nil
  end
  local version, idle, last, _, json = unpack(split(redis.call('HGET', VALUES, id)))
  if slide == '1' and idle ~= '0' then
    ignore_full_memory()
    redis.call('ZADD', EXPIRY, int(NOW + life(idle, last)), id)
    changed = true
  end
  return { id, version, redis.call('ZSCORE', EXPIRY, id) - NOW, json }
end

local run = {}

function run.open(ms)
  ignore_full_memory()
  begin()
  define(ARGV[6])
  outlive(ms)
  opened()
end

function run.get(id, slide)
  return read(id, slide)
end

-- A page of values, and the id to go on after unless it is the last.
function run.find(prefix, after, slide)
  local ids, page, size = ids_with(prefix, after), {}, 0
  for i, id in ipairs(ids) do
    local found = read(id, slide)
    page[#page + 1], size = found, size + (found and #found[4] or 0)
    if size >= PAGE_BYTES or i == PAGE_ROWS then
      return { page, id }
    end
  end
  return { page, false }
end

function run.claim(subject, caller)
  local holder, began = lease_of(subject)
  local id = string.sub(subject, 1, 1) == ALL and string.sub(subject, 2) or ids_with(subject, '')[1]
  if id and is_live(id) then
    return 'cached'
  elseif holder then
    return holder == caller and began or 'busy'
  end
  ignore_full_memory()
  begin()
  define(ARGV[6])
  began = next_tick()
  redis.call('ZADD', LOADS, began, '+' .. subject)
  extend(subject, caller)
  return began
end

function run.renew(subject, caller)
  if lease_of(subject) == caller then
    ignore_full_memory()
    extend(subject, caller)
  end
end

function run.release(subject, caller)
  if lease_of(subject) == caller then
    end_lease(subject)
  end
end

local result = run[ARGV[7]](unpack(ARGV, 8))
sweep(SWEEP)
save()
return { false, result or false }
