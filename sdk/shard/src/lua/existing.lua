-- What an adoption would find in a shard's key and beside it. It writes nothing.
--
-- Returns the key's type, whether the guard's key holds something that is no guard, the cluster of a live
-- guard, the stream's length, its groups and the last id that it gave out.

local stream_type, guard_type = call('TYPE', stream).ok, call('TYPE', guard).ok
local state = guard_type == 'hash' and read_guard()
local length, groups, last = 0, {}, '0-0'
if stream_type == 'stream' then
  local shard = describe()
  length, last = shard.length, shard.last
  for name, group in pairs(redis_groups()) do
    groups[#groups + 1] = { name, group.pending, lag(shard, group) or false }
  end
end
local blocked = guard_type ~= 'none' and not state
return { stream_type, blocked and 1 or 0, state and state.live and state.cluster or false, length, groups, last }
