-- ARGV: incarnation, and the last id that readers have been told of or ''. To describe only some groups, then: the
-- last id that the caller knows, those groups, and the groups that count only if an entry has come since.

local state = read_guard()
if not state or not state.live or state.incarnation ~= tonumber(ARGV[1]) or call('EXISTS', stream) == 0 then
  return { 'missing' }
end
local shard, after = describe(), ARGV[3]
-- A writer that goes past these scripts rings no bell, and idle readers seldom look by themselves.
if ARGV[2] ~= '' and ARGV[2] ~= shard.last and shard.first then
  ring()
end
local only = after and { after = after, names = words(shard.last == after and ARGV[4] or ARGV[4] .. ' ' .. ARGV[5]) }
return { 'ok', view(shard, only), shard.holes and 1 or 0 }
