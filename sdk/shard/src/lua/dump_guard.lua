-- The guard's fields and values, without its secret, producers, acknowledgements and memos. Empty if the key holds no
-- guard.

local fields = {}
if call('TYPE', guard).ok == 'hash' and call('HGET', guard, 'incarnation') and read_guard() then
  local all = call('HGETALL', guard)
  for i = 1, #all, 2 do
    local kind = string.match(all[i], '^(%a+):')
    if all[i] ~= 'secret' and kind ~= 'producer' and kind ~= 'acked' and kind ~= 'note' then
      fields[#fields + 1] = { all[i], all[i + 1] }
    end
  end
end
return fields
