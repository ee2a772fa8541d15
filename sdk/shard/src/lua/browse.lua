-- Lists entries' ids and sizes. It reads one at a time, so that large ones end the call early.
--
-- ARGV: XRANGE or XREVRANGE, the first id, the last id, count.

local page, bytes, from = {}, 0, ARGV[2]
while #page < tonumber(ARGV[4]) and bytes <= COUNT_BYTES do
  local entries = call(ARGV[1], stream, from, ARGV[3], 'COUNT', 1)
  if #entries == 0 then
    return { 0, page }
  end
  local id, size = entries[1][1], size_of(entries)
  page[#page + 1], bytes, from = { id, size }, bytes + size, '(' .. id
  if id == ARGV[3] then
    return { 0, page }
  end
end
return { 1, page }
