-- Lists entries' ids and sizes. It reads one at a time, so that large ones end the call early.
--
-- ARGV: XRANGE or XREVRANGE, the first id, the last id, count.

local command, from, to, page = ARGV[1], ARGV[2], ARGV[3], {}
local shard = call('XLEN', stream) > 0 and describe()
if not shard then
  return { 0, page }
elseif command == 'XREVRANGE' and before(shard.newest, from) then
  from = shard.newest
end
while #page < tonumber(ARGV[4]) and bytes_read <= COUNT_BYTES or #page == 0 do
  local id, size = peek(shard, command, from, to)
  if not id then
    return { 0, page }
  end
  page[#page + 1], from = { id, tonumber(size) }, '(' .. id
  if id == to then
    return { 0, page }
  end
end
return { 1, page }
