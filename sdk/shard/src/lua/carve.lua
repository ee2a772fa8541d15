-- Changes the bounds of a group's slices. Any range can be carved out at any time, so splits and merges need no
-- coordination. No record's progress is lost: a merge starts at the lowest position, and lists the rest as `ahead`.

local function overlaps(part, first, last)
  return part.first <= last and first <= part.last
end

-- The id directly below `id`, which is not 0-0.
local function previous_id(id)
  local function less_one(number)
    local head, digit, zeros = string.match(number, '^(%d-)([1-9])(0*)$')
    return (string.gsub(head .. (digit - 1) .. string.rep('9', #zeros), '^0(%d)', '%1'))
  end
  local ms, seq = split_id(id)
  return seq ~= '0' and ms .. '-' .. less_one(seq) or less_one(ms) .. '-' .. select(2, split_id(HIGHEST_ID))
end

-- Gives a group one whole slice, at the position of its Redis group `actual`. Slices never have orphans, so it begins
-- before the oldest pending entry.
local function begin_slices(name, group, actual, shard)
  local stale = call('HGET', guard, 'slices:' .. name)
  if stale then
    open_slices(name, group, stale).dissolve()
  end
  -- XREADGROUP counts a batch as one record.
  local position, read = actual.position, not (shard.has_batches and actual.consumers > 0) and actual.read or nil
  local oldest = oldest_pending(shard, actual)
  if oldest then
    local _, _, records = peek(shard, 'XRANGE', oldest, oldest)
    position, read = previous_id(first_id(oldest, records or 1)), nil
  end
  call('HDEL', guard, 'skipped:' .. name)
  open_slices(name, group).replace({ {
    first = 0, last = LAST_POINT, epoch = group.epoch, claim = 0, updates = 0, passed = 0, position = position,
    read = read or count_at(shard, position, nil, COUNT_ENTRIES), ahead = {}, suffix = name,
  } })
end

-- The union of the acknowledged ids of some slices.
local function united_acked(parts)
  local ids, known = {}, {}
  for _, part in ipairs(parts) do
    for _, id in ipairs(words(part.acked)) do
      if not known[id] then
        ids[#ids + 1], known[id] = id, true
      end
    end
  end
  return #ids > 0 and table.concat(ids, ' ')
end

-- The same for the fields of `update_attempts.lua`. The result counts as handed over only if every part was.
local function united_attempts(parts)
  local closed, suspects, ids, counts = nil, '-', {}, {}
  for _, part in ipairs(parts) do
    local part_closed, part_suspects, text = string.match(part.attempts or '', '^%d+ %d+ ([01]) (%S+) (.*)$')
    closed = closed == '0' and closed or part_closed or closed
    if part_closed and part_suspects ~= '-' and (suspects == '-' or before(suspects, part_suspects)) then
      suspects = part_suspects
    end
    for id, count in string.gmatch(text or '', '(%S+)=(%d+)') do
      ids[#ids + 1] = not counts[id] and id or nil
      counts[id] = math.max(counts[id] or 0, tonumber(count))
    end
  end
  table.sort(ids, before)
  for i, id in ipairs(ids) do
    ids[i] = id .. '=' .. digits(counts[id])
  end
  return closed and table.concat({ '0 0', closed, suspects, table.concat(ids, ' ') }, ' ')
end

-- Stores a new, unclaimed slice with the progress that `parts` have made within its bounds.
local function make_slice(slices, first, last, epoch, parts)
  local slice = {
    first = first, last = last, epoch = epoch, claim = 0, updates = 0, passed = 0, ahead = {},
    suffix = slices.suffix(first),
  }
  local function add_ahead(part, id)
    if overlaps(part, first, last) then
      table.insert(slice.ahead, { first = math.max(part.first, first), last = math.min(part.last, last), id = id })
    end
  end
  for _, part in ipairs(parts) do
    if not slice.position or before(part.position, slice.position) then
      slice.position, slice.read = part.position, part.read
    end
    add_ahead(part, part.position)
    for _, further in ipairs(part.ahead) do
      add_ahead(further, further.id)
    end
  end
  slices.put(slice)
  for field, text in pairs({ ['acked:'] = united_acked(parts), ['attempts:'] = united_attempts(parts) }) do
    if text then
      call('HSET', guard, field .. slice.suffix, text)
    end
  end
  return slice
end

-- Makes one slice of a range, and returns it. What is left of its neighbours keeps their epochs. The caller saves.
local function carve(slices, first, last, epoch)
  local list, parts, after = {}, {}, {}
  for _, slice in ipairs(slices.all()) do
    table.insert(slice.last < first and list or slice.first > last and after or parts, slice)
  end
  for _, part in ipairs(parts) do
    part.acked, part.attempts = unpack(call('HMGET', guard, 'acked:' .. part.suffix, 'attempts:' .. part.suffix))
    slices.drop(part.first)
  end
  local low, high = parts[1], parts[#parts]
  list[#list + 1] = low.first < first and make_slice(slices, low.first, first - 1, low.epoch, { low }) or nil
  local carved = make_slice(slices, first, last, epoch, parts)
  list[#list + 1] = carved
  list[#list + 1] = high.last > last and make_slice(slices, last + 1, high.last, high.epoch, { high }) or nil
  for _, slice in ipairs(after) do
    list[#list + 1] = slice
  end
  slices.replace(list)
  return carved
end

-- Raises a range to at least `epoch`, and returns whether that changed anything. Neighbours that it raises are merged.
-- The caller saves.
local function raise_range(slices, first, last, epoch)
  local runs = {}
  for _, slice in ipairs(slices.all()) do
    if slice.epoch < epoch and overlaps(slice, first, last) then
      if #runs == 0 or runs[#runs].last + 1 < slice.first then
        runs[#runs + 1] = { first = math.max(slice.first, first) }
      end
      runs[#runs].last = math.min(slice.last, last)
    end
  end
  for _, run in ipairs(runs) do
    carve(slices, run.first, run.last, epoch)
  end
  return #runs > 0
end

