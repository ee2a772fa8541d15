-- Lists a group's held keys. KEYS[1] is their hash, and there is no other key.
--
-- ARGV: 'keys', the hash to begin after or '', and a count. Or 'ids', the hash to begin at or '', a count, and how many
-- of that key's records to leave out.

local held, from, count = open_held(KEYS[1]), ARGV[2], tonumber(ARGV[3])
local low = from == '' and 0 or tonumber(string.sub(from, 1, 2), 16)
local hashes = held.hashes(low, 255, count + 1, function(hash)
  return from < hash or (from == hash and ARGV[1] == 'ids')
end)

if ARGV[1] == 'keys' then
  local more = table.remove(hashes, count + 1)
  local page, errors = held.values('queue', hashes), held.values('error', hashes)
  local previews = held.values('preview', hashes)
  for i, text in ipairs(page) do
    page[i] = { hashes[i], text, errors[i] or '', previews[i] }
  end
  return { held.now, more and 1 or 0, page }
end

local ids = {}
for _, hash in ipairs(hashes) do
  local queue, offset = held.queue(hash), hash == from and tonumber(ARGV[4]) or 0
  for _, record in ipairs(held.front(queue, count - #ids, offset)) do
    ids[#ids + 1], offset = { hash, record.id }, offset + 1
  end
  if #ids == count then
    return { ids, hash, offset }
  end
end
return { ids, false, 0 }
