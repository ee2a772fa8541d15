-- Changes a list. An element is an id, a space and JSON, so that equal values are different elements.
--
-- The effects are `+ index element`, `= index element`, and `- indexes`, with the indexes in falling order.

local verbs = {}

local function element(json)
  return string.format('%d.%d ', math.max(NOW_US, log.stamp + 1), #effects) .. json
end

-- Gives a function that says where an element is now, given where the writer saw it.
--
-- A search may pass the whole list, so after a few it reads the list once instead. From then on, the list may
-- change only behind the elements that are still to be found.
local function finder()
  local searches, places = 0, nil
  return function(wanted, guess)
    if not places then
      if guess >= 0 and redis.call('LINDEX', DATA, int(guess)) == wanted then
        return guess
      elseif searches < LIST_SEARCHES then
        searches = searches + 1
        return redis.call('LPOS', DATA, wanted)
      end
      places = {}
      for i, stored in ipairs(redis.call('LRANGE', DATA, 0, -1)) do
        places[stored] = i - 1
      end
    end
    return places[wanted]
  end
end

-- An index beyond the end is the end.
function verbs.insert(index, json)
  local new, length = element(json), redis.call('LLEN', DATA)
  index = math.min(tonumber(index), length)
  if not resize(#new + OVERHEAD) then
    return '!full'
  elseif index == length then
    redis.call('RPUSH', DATA, new)
  elseif index == 0 then
    redis.call('LPUSH', DATA, new)
  else
    redis.call('LINSERT', DATA, 'BEFORE', redis.call('LINDEX', DATA, int(index)), new)
  end
  effect('+', int(index), new)
end

-- Gives the element.
function verbs.pop(side)
  local old = redis.call(side == 'front' and 'LPOP' or 'RPOP', DATA)
  if old then
    resize(-#old - OVERHEAD)
    effect('-', pack({ side == 'front' and '0' or int(redis.call('LLEN', DATA)) }))
    return '=' .. old
  end
end

-- Says whether the old element was still there.
function verbs.replace(guess, old, json)
  local index, new = finder()(old, tonumber(guess)), element(json)
  if not index then
    return ''
  elseif not resize(#new - #old) then
    return '!full'
  end
  redis.call('LSET', DATA, int(index), new)
  effect('=', int(index), new)
  return '1'
end

-- Takes guesses and elements, from the back of the list to the front, and says how many were still there.
--
-- The first is removed at once, which full memory allows. The others are blanked and then go in one pass.
function verbs.remove(wanted)
  local indexes, shift, find = {}, 0, finder()
  wanted = split(wanted)
  for i = 1, #wanted, 2 do
    local guess, old = tonumber(wanted[i]), wanted[i + 1]
    local index = find(old, guess + shift)
    if index then
      if #indexes == 0 then
        redis.call('LREM', DATA, 1, old)
      else
        redis.call('LSET', DATA, int(index), '')
      end
      resize(-#old - OVERHEAD)
      indexes[#indexes + 1], shift = int(index), index - guess
    end
  end
  if #indexes > 1 then
    redis.call('LREM', DATA, 0, '')
  end
  if #indexes > 0 then
    effect('-', pack(indexes))
  end
  return int(#indexes)
end

return run(verbs)
