-- The guard's fields and values, without its secret, producers, sources, acknowledgements and memos. Empty if the key
-- holds no guard.

local left_out = { secret = true, producer = true, mark = true, source = true, outbox = true, acked = true, note = true }
local fields = {}
if call('TYPE', guard).ok == 'hash' and call('HGET', guard, 'incarnation') and read_guard() then
  for _, field in ipairs(call('HKEYS', guard)) do
    if not left_out[string.match(field, '^%a*')] then
      fields[#fields + 1] = { field, call('HGET', guard, field) }
    end
  end
end
return fields
