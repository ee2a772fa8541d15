-- Reads entries of unknown size a few at a time, and stops at a limit on bytes. It has no prelude, because its source
-- is sent with every fetch that uses it.
--
-- ARGV: after, count, the entries of a step, bytes.

local call, stream, after, count, step, room = redis.call, KEYS[1], ARGV[1], ARGV[2] + 0, ARGV[3], ARGV[4] + 0
local entries, kept = {}, 0
-- No range can begin after the highest id.
while kept < count and room >= 0 and after ~= '18446744073709551615-18446744073709551615' do
  local read = call('XRANGE', stream, '(' .. after, '+', 'COUNT', step)
  for i = 1, #read do
    if kept == count or room < 0 then
      break
    end
    local entry = read[i]
    local parts = entry[2]
    for j = 1, #parts do
      room = room - #parts[j]
    end
    kept = kept + 1
    entries[kept], after = entry, entry[1]
  end
  if #read < step + 0 then
    break
  end
end
return entries
