-- Changes a map, a set or a value, each of which is a hash from JSON to JSON.
--
-- No JSON is empty, so the empty string stands for an absent value. An effect is a key and its new value.

local verbs = {}

local function cost(key, value)
  return value == '' and 0 or #key + #value + OVERHEAD
end

local function get(key)
  return redis.call('HGET', DATA, key) or ''
end

local function change(key, old, new, result)
  if old == new then
    return result
  elseif not resize(cost(key, new) - cost(key, old)) then
    return '!full'
  elseif new == '' then
    redis.call('HDEL', DATA, key)
  else
    redis.call('HSET', DATA, key, new)
  end
  effect(key, new)
  return result
end

-- Says whether the key is new.
function verbs.set(key, new)
  local old = get(key)
  return change(key, old, new, old == '' and '1' or '')
end

-- Gives the old value.
function verbs.remove(key)
  local old = get(key)
  return change(key, old, '', old ~= '' and '=' .. old or '')
end

-- Says whether the value was the expected one.
function verbs.swap(key, expected, new)
  return get(key) == expected and change(key, expected, new, '1') or ''
end

-- Gives the sum. Redis does the adding, because Lua's numbers are doubles.
function verbs.incr(key, by)
  local old = get(key)
  if old == '' and log.size + cost(key, by) > STRUCTURE_BYTES then
    return '!full'
  end
  local sum = redis.pcall('HINCRBY', DATA, key, by)
  if type(sum) == 'table' then
    if string.find(sum.err, 'not an integer') or string.find(sum.err, 'overflow') then
      return '!integer'
    end
    error(sum)
  end
  local new = get(key)
  if new ~= old then
    log.size = math.max(0, log.size + cost(key, new) - cost(key, old))
    effect(key, new)
  end
  return new
end

return run(verbs)
