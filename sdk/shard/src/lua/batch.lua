-- Packed batches, as far as Lua can read them. It cannot decompress, so it knows a batch only by its header.
--
-- A batch is one entry with the fields `rsc:batch` and `rsc:data`. Its records have consecutive ids, and the entry has
-- the last of them. The header holds the number of its records, the number that the shard had ever been given with
-- them, and the *surplus*: how many more records than entries that is.

local function split_id(id)
  return string.match(id, '^(%d+)-(%d+)$')
end

-- The id `offset` places after `id`, which is in a batch and so has a small sequence number.
local function offset_id(id, offset)
  local ms, seq = split_id(id)
  return ms .. '-' .. digits(seq + offset)
end

-- The header of an entry, or nil if it is a plain record or its header is damaged. `unpack.rs` has the same rule.
local function batch_of(entry)
  local parts = entry[2]
  if parts[1] ~= 'rsc:batch' or parts[3] ~= 'rsc:data' or #parts ~= 4 then
    return nil
  end
  local records, added, surplus = string.match(parts[2], '^(%d+) (%d+) (%d+)$')
  local seq = tonumber((select(2, split_id(entry[1]))))
  records = tonumber(records)
  if records and records > 1 and records <= PACKED_RECORDS and seq >= records - 1 and seq < PACKED_SEQUENCES then
    return { records = records, added = tonumber(added), surplus_before = surplus - (records - 1) }
  end
end

local function records_in(entry)
  local batch = batch_of(entry)
  return batch and batch.records or 1
end

-- The id of the first of an entry's `records`.
local function first_id(id, records)
  return records > 1 and offset_id(id, 1 - records) or id
end

-- How many of an entry's `records` come after `position`, which is below the entry's `id`.
local function records_after(position, id, records)
  if before(position, first_id(id, records)) then
    return records
  end
  return select(2, split_id(id)) - select(2, split_id(position))
end
