-- Counts one step of the records in a range, from the top.
--
-- ARGV: the upper bound, which is an id in the first step and excludes one in the others, and the id that the range
-- begins after.

local top, position = ARGV[1], ARGV[2]
local count, reached = walk_down(top, position)
-- The walk misses a batch that the first step's bound falls inside.
local around = string.sub(top, 1, 1) ~= '(' and call('HGET', guard, 'batches') and entry_holding(top)
if around and around[1] ~= top then
  local id, records = around[1], records_in(around)
  count = count + records_after(position, id, records) - records_after(top, id, records)
end
return { count, reached or false }
