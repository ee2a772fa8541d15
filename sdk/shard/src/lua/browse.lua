-- Finds the record at one end of a range, and the size of its entry. It copies a large entry only the first time.
--
-- ARGV: 1 for the highest record and 0 for the lowest, the lowest id, and the highest.

local is_backward, low, high = ARGV[1] == '1', ARGV[2], ARGV[3]
local shard = call('XLEN', stream) > 0 and describe()
if not shard then
  return {}
elseif before(shard.newest, high) then
  high = shard.newest
end
if before(high, low) then
  return {}
end

-- A batch is stored under its last id, so it can hold `high` and lie above it.
local id, size, records = peek(shard, 'XRANGE', is_backward and high or low, (split_id(high)))
if id and not before(high, first_id(id, records)) then
  local first = first_id(id, records)
  return { is_backward and high or before(first, low) and low or first, size }
elseif is_backward then
  id, size = peek(shard, 'XREVRANGE', high, low)
  return { id, size }
end
return {}
