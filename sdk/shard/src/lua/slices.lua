-- A group's slices in the guard. They cover every point once, and each has its own epoch and position.
--
-- The group's `group:` field then holds the highest epoch and the lowest position, and so does its Redis group. A
-- slice has `position`, `read` and `claimed` as a group has, so code that needs only those takes either.

local LAST_POINT = 65535

-- Sets `group.slices` from the group's `slices:` field, or to an empty map without one. It stays nil if a released
-- SDK, which ignores slices, has claimed the shard since. The functions are made here, so that other groups do not pay
-- for them.
local function open_slices(name, group, index)
  local format, highest, passed, at_lowest, points =
    string.match(index or '1 0 0 0 ', '^(%d+) ?(%d*) ?(%d*) ?(%d*) ?(.*)$')
  if format ~= '1' then
    error({ err = 'LAYOUT the slices of group ' .. name .. ' were written by a newer release; upgrade this program' })
  end
  -- `passed` is the records that their own slice has passed. `at_lowest` is the slices at the group's position.
  local slices, loaded, all = { passed = tonumber(passed) }, {}, nil
  at_lowest = tonumber(at_lowest)

  local function field_of(first)
    return string.format('slice:%s/%04x', name, first)
  end

  -- What follows `acked:` and `attempts:` in the names of a slice's fields.
  function slices.suffix(first)
    return first == 0 and name or string.format('%s/%04x', name, first)
  end

  local function parse(first, text)
    local last, epoch, claimed, claim, updates, own_passed, position, read, rest =
      string.match(text, '^(%x+) (%d+) ([01]) (%d+) (%d+) (%d+) (%S+) (%S+)(.*)$')
    local ahead = {}
    for from, to, id in string.gmatch(rest, ' (%x+)-(%x+)=(%S+)') do
      ahead[#ahead + 1] = { first = tonumber(from, 16), last = tonumber(to, 16), id = id }
    end
    loaded[first] = {
      first = first, last = tonumber(last, 16), epoch = tonumber(epoch), claimed = claimed == '1',
      claim = tonumber(claim), updates = tonumber(updates), passed = tonumber(own_passed), position = position,
      read = tonumber(read), ahead = ahead, suffix = slices.suffix(first),
    }
    return loaded[first]
  end

  -- The slice that begins at this point, or nil.
  function slices.get(first)
    local text = not loaded[first] and call('HGET', guard, field_of(first))
    return text and parse(first, text) or loaded[first]
  end

  function slices.all()
    if not all then
      local firsts, fields = words(points), {}
      for i, point in ipairs(firsts) do
        fields[i] = 'slice:' .. name .. '/' .. point
      end
      all = {}
      in_pages(fields, function(...)
        for _, text in ipairs(call('HMGET', guard, ...)) do
          local first = tonumber(firsts[#all + 1], 16)
          all[#all + 1] = loaded[first] or parse(first, text)
        end
      end)
    end
    return all
  end

  -- The slice that has the key with this hash.
  function slices.holding(hash)
    local point, first = tonumber(string.sub(hash, 1, 4), 16), 0
    for _, slice in ipairs(slices.all()) do
      first = slice.first <= point and slice.first or first
    end
    return loaded[first]
  end

  -- Stores one slice, without the parts ahead that its position has passed.
  function slices.put(slice)
    local ahead, text = {}, {
      string.format('%04x %.0f %d %.0f %.0f %.0f %s %s', slice.last, slice.epoch, slice.claimed and 1 or 0, slice.claim,
        slice.updates, slice.passed, slice.position, slice.read and digits(slice.read) or '?'),
    }
    for _, part in ipairs(slice.ahead) do
      if before(slice.position, part.id) and #ahead < AHEAD_PARTS then
        ahead[#ahead + 1], text[#text + 1] = part, string.format('%04x-%04x=%s', part.first, part.last, part.id)
      end
    end
    slice.ahead, loaded[slice.first] = ahead, slice
    call('HSET', guard, field_of(slice.first), table.concat(text, ' '))
  end

  -- Makes `list`, which is ascending, the group's slices. The caller puts the new ones, and saves.
  function slices.replace(list)
    all = list
  end

  function slices.drop(first)
    local suffix = slices.suffix(first)
    loaded[first] = nil
    call('HDEL', guard, field_of(first), 'acked:' .. suffix, 'attempts:' .. suffix)
  end

  -- Deletes every field of the slices, but those that the first shares with a group that has none.
  function slices.dissolve()
    for _, point in ipairs(words(points)) do
      if point ~= '0000' then
        slices.drop(tonumber(point, 16))
      end
    end
    call('HDEL', guard, 'slices:' .. name, field_of(0))
    group.slices = nil
  end

  local function index_text()
    return string.format('1 %.0f %.0f %d ', group.epoch, slices.passed, at_lowest) .. points
  end

  -- Works the group's fields out from all its slices.
  function slices.save()
    local lowest, is_level, firsts = nil, true, {}
    for i, slice in ipairs(slices.all()) do
      if not lowest or before(slice.position, lowest.position) then
        lowest, at_lowest = slice, 1
      elseif slice.position == lowest.position then
        lowest, at_lowest = lowest.read and lowest or slice, at_lowest + 1
      end
      is_level, firsts[i] = is_level and #slice.ahead == 0, string.format('%04x', slice.first)
      group.epoch = math.max(group.epoch, slice.epoch)
    end
    is_level, points = is_level and at_lowest == #all, table.concat(firsts, ' ')
    slices.passed = is_level and lowest.read or math.max(slices.passed, lowest.read or 0)
    local is_ordered_by_shard = #all == 1 and lowest.claim == 0
    group.position, group.read, group.claimed = lowest.position, lowest.read, is_ordered_by_shard and lowest.claimed
    set_position(name, group.position, group.read)
    if is_ordered_by_shard and is_level then
      slices.dissolve()
      call('HSET', guard, 'group:' .. name, format_group(group))
    else
      call('HSET', guard, 'group:' .. name, format_group(group), 'slices:' .. name, index_text(), 'has-slices', '1')
    end
  end

  -- Moves a slice forward. The others are read only once the last has left the lowest position.
  function slices.advance(slice, position, read, own_passed)
    at_lowest = at_lowest - (slice.position == group.position and 1 or 0)
    slices.passed = slices.passed + math.max(own_passed - slice.passed, 0)
    slice.position, slice.read, slice.passed = position, read, own_passed
    slices.put(slice)
    if at_lowest == 0 then
      slices.save()
    else
      call('HSET', guard, 'slices:' .. name, index_text())
    end
  end

  group.slices = (not index or tonumber(highest) == group.epoch) and slices or nil
  return slices
end

