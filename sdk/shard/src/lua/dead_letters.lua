-- Reads or removes a group's dead letters. KEYS[1] is their stream.
--
-- ARGV: 'list', from, count. Or 'open', id. Or 'remove', id, the group's incarnation.

-- Returns only the id if the format is unknown.
local function read(entry, whole)
  local letter = to_map(entry[2])
  if letter['format'] ~= '1' then
    return { entry[1] }
  end
  return {
    entry[1], letter['id'], letter['cause'], letter['attempts'], letter['error'], letter['size'],
    letter['keyed'], letter['key'], whole and { letter['id'], cmsgpack.unpack(letter['record']) } or nil,
  }
end

local function checked(letter)
  if #letter == 1 then
    error({ err = 'LAYOUT dead letter ' .. letter[1] .. ' is of an unknown format; upgrade this program' })
  end
  return letter
end

local removed = tonumber(call('HGET', guard, 'letters-removed') or '0')

if ARGV[1] == 'list' then
  -- Stands in for the stream's description, so that the memos are valid until a letter is added or removed.
  local state = { removed = removed, first = call('XLEN', stream) }
  local function first_from(from)
    local packed = memoized(state, 'letter ' .. stream .. ' ' .. from, function()
      local entry = read_range('XRANGE', from, '+', 1)[1]
      return entry and cmsgpack.pack(read(entry)) or ''
    end)
    return packed ~= '' and cmsgpack.unpack(packed)
  end
  local page, letter = {}, first_from(ARGV[2])
  while letter and #page < tonumber(ARGV[3]) do
    page[#page + 1] = checked(letter)
    local is_full = bytes_read > COUNT_BYTES
    letter = first_from('(' .. letter[1])
    if is_full then
      break
    end
  end
  return { letter and 1 or 0, page }
end

local entry = entry_at(ARGV[2])
if ARGV[1] == 'open' then
  return { entry and checked(read(entry, true)) or nil }
end

local totals_field = 'letters:' .. ARGV[3]
local totals = words(call('HGET', guard, totals_field))
allow_writes()
if entry then
  call('XDEL', stream, ARGV[2])
  call('HSET', guard, 'letters-removed', digits(removed + 1))
end
if totals[2] then
  local bytes = totals[2] - (entry and tonumber(to_map(entry[2])['size']) or 0)
  call('HSET', guard, totals_field, call('XLEN', stream) .. ' ' .. digits(math.max(bytes, 0)))
end
return entry and 1 or 0
