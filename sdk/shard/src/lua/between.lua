-- ARGV: the upper and the lower bound of a range.

local count, reached = walk_down(ARGV[1], ARGV[2])
return { count, reached or false }
