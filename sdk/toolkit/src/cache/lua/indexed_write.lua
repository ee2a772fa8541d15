-- Changes an indexed cache. An operation is the caller's indexes, what to do, and its arguments.
--
-- Its result is a status and that status's values: `ok`, `full`, or `indexes` with the stored ones.

local written = 0

-- Keeps the loads that are under way from undoing a change.
local function note_change(subject)
  if redis.call('EXISTS', LOADS) == 1 then
    redis.call('ZADD', LOADS, next_tick(), '-' .. subject)
    written = written + 1
  end
end

local function changed_since(began, subject)
  return (tonumber(redis.call('ZSCORE', LOADS, '-' .. subject)) or 0) > tonumber(began)
end

-- Stores each id, prefixes and JSON for which `wanted` holds: all of them, or with no room none.
local function store_all(packed, idle, max_age, wanted)
  if bytes + 2 * #packed > INDEXED_BYTES then
    return 'full'
  end
  local values = split(packed)
  for i = 1, #values, 3 do
    if wanted(values[i], values[i + 1]) then
      store(values[i], values[i + 1], values[i + 2], idle, max_age)
      note_change(ALL .. values[i])
      written = written + 1
    end
  end
  return 'ok'
end

local function removed(id)
  local live = is_live(id)
  remove(id)
  note_change(ALL .. id)
  return live and 1 or 0
end

local run = {}

function run.upsert(values, idle, max_age)
  return store_all(values, idle, max_age, function()
    return true
  end)
end

-- Leaves out each value whose id or any of whose terms has changed since the load began.
function run.fill(values, idle, max_age, subject, caller, claimed)
  local holder, began = lease_of(subject)
  if holder ~= caller or began ~= claimed then
    return 'ok'
  end
  local outcome = store_all(values, idle, max_age, function(id, prefixes)
    for _, prefix in ipairs(split(prefixes)) do
      if changed_since(began, prefix) then
        return false
      end
    end
    return not changed_since(began, ALL .. id)
  end)
  end_lease(subject)
  return outcome
end

-- Takes ids, each with the version that it must still have or with none.
function run.remove(packed)
  ignore_full_memory()
  local ids, count = split(packed), 0
  for i = 1, #ids, 2 do
    local record = ids[i + 1] ~= '' and redis.call('HGET', VALUES, ids[i])
    if not record or split(record)[1] == ids[i + 1] then
      count = count + removed(ids[i])
    end
  end
  return 'ok', int(count)
end

-- Removes a page, and gives the id to go on after unless it is the last.
function run.remove_by(prefix, after)
  ignore_full_memory()
  note_change(prefix)
  local ids, count = ids_with(prefix, after), 0
  for _, id in ipairs(ids) do
    count = count + removed(id)
  end
  return 'ok', int(count), ids[PAGE_ROWS]
end

-- Every value has the prefix ALL, so no load that is under way stores any.
function run.void_loads()
  ignore_full_memory()
  note_change(ALL)
  return 'ok'
end

function run.clear()
  redis.call('UNLINK', VALUES, EXPIRY, ROWS)
  bytes, changed = 0, true
  return run.void_loads()
end

return once(function(operations)
  local results = split(operations)
  for i, operation in ipairs(results) do
    local words = split(operation)
    define(words[1])
    results[i] = pack(indexes == words[1] and { run[words[2]](unpack(words, 3)) } or { 'indexes', indexes })
  end
  sweep(SWEEP * (written + 1))
  changed = true
  save()
  return results
end)
