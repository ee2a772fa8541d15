-- Deletes the dead letters and held keys of groups and streams that no longer exist. A script must be given its keys,
-- so this one returns the next such group, and is called again with that group's dead letters as KEYS[1] and its held
-- keys as KEYS[3].
--
-- ARGV: cluster, and the incarnation of the group whose letters KEYS[1] is, or ''.

if call('TYPE', guard).ok ~= 'hash' then
  return { false }
end
local state, names, keys = read_guard('groups', 'letter-keys')
if not state or state.cluster ~= ARGV[1] or not keys then
  return { false }
end
local alive = {}
for _, name in ipairs(state.live and words(names) or {}) do
  local group = parse_group(call('HGET', guard, 'group:' .. name))
  alive[group and digits(group.incarnation) or ''] = true
end

local kept, next_group, swept = '', false, false
for _, incarnation in ipairs(words(keys)) do
  if incarnation == ARGV[2] and not alive[incarnation] then
    swept = true
  else
    kept, next_group = kept .. incarnation .. ' ', next_group or (not alive[incarnation] and incarnation)
  end
end
if swept then
  call('UNLINK', stream, KEYS[3])
  call('HDEL', guard, 'letters:' .. ARGV[2], 'held:' .. ARGV[2], 'letter-keys')
  if kept ~= '' then
    call('HSET', guard, 'letter-keys', kept)
  end
end
return { next_group }
