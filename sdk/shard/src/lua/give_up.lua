-- Makes a dead letter of a record in the stream, and acknowledges it.
--
-- ARGV: those of `letter.lua`, with the record's id as the script's own. ARGV[9] and ARGV[10] are `skip.lua`'s.
--
-- Lua cannot unpack a batch, so for a record in one the first call answers 'packed' with the batch. The second then
-- ends in that batch's checksum, and the record's names and values. Without those, the whole batch is the letter.

local id, checksum, FIRST_PART = ARGV[5], ARGV[11], 12

local function is_unpacked(entry)
  return checksum == string.sub(entry[2][4], 1, 4)
end

-- The key and the size of a record, given its names and values.
local function measure(parts)
  local key, size = nil, 0
  for i = 1, #parts, 2 do
    if not key and parts[i] == 'rsc:key' then
      key, size = parts[i + 1], size + #parts[i + 1]
    else
      size = size + #parts[i] + #parts[i + 1]
    end
  end
  return key, size
end

-- Whether the slice or group `own` needs no handling of the record.
local function is_settled(own)
  if before(own.position, id) then
    return string.find(' ' .. (call('HGET', guard, acked_field(own)) or '') .. ' ', ' ' .. id .. ' ', 1, true) ~= nil
  elseif own.suffix then
    return true
  end
  -- A batch is pending under the id of its last record.
  local entry = call('HGET', guard, 'batches') and entry_holding(id)
  return #pending_ids(name, entry and entry[1] or id, entry and entry[1] or id, 1) == 0
end

-- Returns the answer. `entry` is the one that holds the record, if the caller has read it.
local function give_up(group, own, entry)
  if is_settled(own) then
    return { 'ok', 'settled' }
  end
  entry = entry or entry_holding(id)
  if not entry then
    return { 'ok', 'missing' }
  end
  local parts = entry[2]
  if batch_of(entry) and not is_unpacked(entry) then
    return { 'ok', 'packed', entry }
  elseif batch_of(entry) and ARGV[FIRST_PART] then
    parts = { unpack(ARGV, FIRST_PART) }
  elseif parts[1] == 'rsc:batch' and group.slices then
    -- Every slice meets a damaged batch, and one letter is enough.
    for _, slice in ipairs(group.slices.all()) do
      if is_settled(slice) then
        return { 'ok', 'settled' }
      end
    end
  end
  local key, size = measure(parts)
  local has_room = not before(own.position, id) or #words(call('HGET', guard, acked_field(own))) < ACKED_IDS
  local stored = has_room and store_letter(id, size, key, cmsgpack.pack(parts))
  if stored then
    acknowledge_ahead(name, { id })
    keep_acked(own, { id })
  end
  return { 'ok', stored or 'full' }
end

