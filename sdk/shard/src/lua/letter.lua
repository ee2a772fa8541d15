-- Stores dead letters. KEYS[3] is the group's dead letters from this shard.
--
-- ARGV: the grant, one argument of the script's own, and then the cause, the attempts and the error.

local letters, totals_field = KEYS[3], 'letters:' .. ARGV[3]

-- Stores a letter and returns its id, or nil if the group has as many as it may. `body` is the record's names and
-- values as one MessagePack array, since a foreign entry can have more fields than a Lua call has arguments.
local function store_letter(id, size, key, body)
  local count = call('XLEN', letters)
  local bytes = count > 0 and tonumber(words(call('HGET', guard, totals_field))[2] or '0') or 0
  if count >= DEAD_LETTERS or bytes >= DEAD_LETTER_BYTES then
    return nil
  end
  -- This may write past maxmemory. Dead letters are bounded, and a record that could not be given up would keep a
  -- full Redis from being trimmed.
  allow_writes()
  local stored = call('XADD', letters, '*', 'format', '1', 'id', id, 'cause', ARGV[6], 'attempts', ARGV[7],
    'error', ARGV[8], 'size', size, 'keyed', key and 1 or 0, 'key', string.sub(key or '', 1, SHOWN_KEY_BYTES),
    'record', body)
  list_letter_keys(ARGV[3])
  call('HSET', guard, totals_field, digits(count + 1) .. ' ' .. digits(bytes + size))
  return stored
end

