-- Reads or removes a group's dead letters. KEYS[1] is their stream.
--
-- ARGV: 'list', from, count. Or 'open', id. Or 'remove', id, the group's incarnation.

local function read(entry, whole)
  local letter = named(entry[2])
  if letter['format'] ~= '1' then
    error({ err = 'LAYOUT dead letter ' .. entry[1] .. ' is of an unknown format; upgrade this program' })
  end
  return {
    entry[1], letter['id'], letter['cause'], letter['attempts'], letter['error'], letter['size'],
    letter['keyed'], letter['key'], whole and { letter['id'], cmsgpack.unpack(letter['record']) } or nil,
  }, #letter['record']
end

if ARGV[1] == 'list' then
  local page, bytes, from = {}, 0, ARGV[2]
  while #page < tonumber(ARGV[3]) and bytes <= COUNT_BYTES do
    local entry = call('XRANGE', stream, from, '+', 'COUNT', 1)[1]
    if not entry then
      return { 0, page }
    end
    local letter, size = read(entry)
    page[#page + 1], bytes, from = letter, bytes + size, '(' .. entry[1]
  end
  return { #call('XRANGE', stream, from, '+', 'COUNT', 1), page }
end

local entry = entry_at(ARGV[2])
if ARGV[1] == 'open' then
  return { entry and (read(entry, true)) or nil }
end

local stock_field = 'letters:' .. ARGV[3]
local stock = words(call('HGET', guard, stock_field))
allow_writes()
if entry then
  call('XDEL', stream, ARGV[2])
end
if stock[2] then
  local bytes = stock[2] - (entry and tonumber(named(entry[2])['size']) or 0)
  call('HSET', guard, stock_field, call('XLEN', stream) .. ' ' .. digits(math.max(bytes, 0)))
end
return entry and 1 or 0
