-- Describes a shard and its groups.
--
-- ARGV: incarnation, and the last id that readers were notified of, or ''. To describe only some groups, these
-- follow: the last id that the caller knows, those groups, and further groups to describe only if the shard has
-- grown.

local state = read_guard()
if not is_live_shard(state, tonumber(ARGV[1])) then
  return { 'missing' }
end
local shard, after = describe(), ARGV[3]
-- A program that uses XADD directly sends no notification, and idle readers seldom poll.
if ARGV[2] ~= '' and ARGV[2] ~= shard.last and shard.first then
  notify()
end
local only = after and { after = after, names = words(shard.last == after and ARGV[4] or ARGV[4] .. ' ' .. ARGV[5]) }
return { 'ok', view(shard, only), shard.holes and 1 or 0 }
