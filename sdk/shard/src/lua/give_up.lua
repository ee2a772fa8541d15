-- Stores a dead letter and acknowledges its record. KEYS[3] is the group's dead letters from this shard.
--
-- ARGV: the grant, then the record's id, and the cause, the attempts and the error. ARGV[9] is `skip.lua`'s.
--
-- Lua cannot unpack a batch, so for a record in one the first call answers 'packed' with the batch. The second then
-- ends in that batch's checksum, and the record's names and values. Without those, the whole batch is the letter.

local letters, id = KEYS[3], ARGV[5]
local totals_field = 'letters:' .. ARGV[3]

local function is_settled(position, entry)
  if not before(position, id) then
    local pending_id = entry and entry[1] or id
    return #pending_ids(name, pending_id, pending_id, 1) == 0
  end
  return string.find(' ' .. (call('HGET', guard, acked_field) or '') .. ' ', ' ' .. id .. ' ', 1, true) ~= nil
end

local function give_up(position)
  local entry = entry_holding(id, call('HGET', guard, 'batches'))
  if is_settled(position, entry) then
    return { 'ok', 'settled' }
  elseif not entry then
    return { 'ok', 'missing' }
  end
  local parts = entry[2]
  if batch_of(entry) then
    if ARGV[10] ~= string.sub(parts[4], 1, 4) then
      return { 'ok', 'packed', entry }
    end
    parts = ARGV[11] and { unpack(ARGV, 11) } or parts
  end
  local count, totals = call('XLEN', letters), call('HGET', guard, totals_field)
  local bytes = count > 0 and tonumber(words(totals)[2] or '0') or 0
  local ahead = before(position, id)
  if count >= DEAD_LETTERS or bytes >= DEAD_LETTER_BYTES
    or (ahead and #words(call('HGET', guard, acked_field)) >= ACKED_IDS) then
    return { 'ok', 'full' }
  end

  local size, key = 0, nil
  for i = 1, #parts, 2 do
    if not key and parts[i] == 'rsc:key' then
      key, size = parts[i + 1], size + #parts[i + 1]
    else
      size = size + #parts[i] + #parts[i + 1]
    end
  end
  -- This may write past maxmemory. Dead letters are bounded, and a record that could not be given up would keep a
  -- full Redis from being trimmed.
  allow_writes()
  -- The record is one value, since a foreign entry can have more fields than a Lua call has arguments.
  local stored = call('XADD', letters, '*', 'format', '1', 'id', id, 'cause', ARGV[6], 'attempts', ARGV[7],
    'error', ARGV[8], 'size', size, 'keyed', key and 1 or 0, 'key', string.sub(key or '', 1, SHOWN_KEY_BYTES),
    'record', cmsgpack.pack(parts))
  call('HSET', guard, totals_field, digits(count + 1) .. ' ' .. digits(bytes + size))
  if not totals then
    call('HSET', guard, 'letter-keys', (call('HGET', guard, 'letter-keys') or '') .. ARGV[3] .. ' ')
  end
  acknowledge_ahead(name, { id })
  keep_acked(position, { id })
  return { 'ok', stored }
end
