-- Counts one step of the entries in a range, from the top.
--
-- ARGV: the upper and the lower bound.

local count, reached = walk_down(ARGV[1], ARGV[2])
return { count, reached or false }
