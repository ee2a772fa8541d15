-- Stores a batch as one entry for each record. It follows `refused.lua`.
--
-- Its ARGV are groups of records with the same field names. A group is the number of records, the number of fields in
-- each, the fields' names, and then every record's values. After the groups come the bytes of the largest record.

-- `fields` is sized for the usual record, as growing a table is slow.
local args, fields = ARGV, { '', '', '', '' }

-- The names at `names`, each with its value from `values`, as the arguments of an XADD.
local function record(names, values, width)
  for i = 1, width do
    fields[2 * i - 1], fields[2 * i] = args[names + i - 1], args[values + i - 1]
  end
  return unpack(fields, 1, 2 * width)
end

local first_width = tonumber(args[7])
local first = redis.pcall('XADD', stream, '*', record(8, 8 + first_width, first_width))
if type(first) == 'table' then
  return refused(first)
end

local next_id, at, stored, added, last = string.match(first, '^%d+') .. '-*', 6, 1, 0, first
while at < #args - 1 do
  local records, width, names = tonumber(args[at]), tonumber(args[at + 1]), at + 2
  local from, to = names + (1 + stored) * width, names + records * width
  -- The usual record is a payload, with or without a key. These loops are most of a producer's cost.
  local name, second_name = args[names], args[names + 1]
  if width == 1 then
    for i = from, to do
      last = call('XADD', stream, next_id, name, args[i])
    end
  elseif width == 2 then
    for i = from, to, 2 do
      last = call('XADD', stream, next_id, name, args[i], second_name, args[i + 1])
    end
  else
    for i = from, to, width do
      last = call('XADD', stream, next_id, record(names, i, width))
    end
  end
  at, stored, added = to + width, 0, added + records
end

return finish_batch(first, last, added, added, tonumber(args[#args - 1]))
