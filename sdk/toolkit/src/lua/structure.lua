-- What the scripts of all structures share. KEYS[3] holds the data.

local DATA = KEYS[3]
local effects = {}

-- Accounts for a change of size, unless it would pass the limit.
local function resize(by)
  if by > 0 and log.size + by > STRUCTURE_BYTES then
    return false
  end
  log.size = math.max(0, log.size + by)
  return true
end

local function effect(...)
  effects[#effects + 1] = pack({ ... })
end

-- Runs a batch. An operation is a verb and its arguments. `clear` is the same for all, and its effect is empty.
-- If the data is of another type, the first command on it fails, before anything is changed.
local function run(verbs)
  function verbs.clear()
    if redis.call('UNLINK', DATA) == 1 then
      log.size = 0
      effect()
    end
  end
  return once(function(operations)
    local results = {}
    for i, operation in ipairs(split(operations)) do
      local words = split(operation)
      results[i] = verbs[words[1]](words[2], words[3], words[4]) or ''
    end
    if #effects > 0 then
      add(#effects, pack(effects))
    end
    return results
  end)
end
