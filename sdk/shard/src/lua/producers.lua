-- Lists a guard's named producers, or forgets one. It follows `source.lua`. A forgotten producer's marks expire.
--
-- ARGV: incarnation, and the name to forget if there is one.

local state, count = read_guard('sources')
local is_ours = state and state.live and state.incarnation == tonumber(ARGV[1]) and count
if ARGV[2] then
  local field = 'source:' .. ARGV[2]
  if not is_ours or call('HDEL', guard, field) == 0 then
    return 0
  end
  call('HDEL', guard, field .. '/route')
  call('HSET', guard, 'sources', digits(count - 1))
  return 1
end

local now, list = now_ms(), {}
for _, field in ipairs(is_ours and call('HKEYS', guard) or {}) do
  local name = string.match(field, '^source:([^/]+)$')
  if name then
    local floor, _, runs, closed, heard = parse_source(field, call('HGET', guard, field), '(%d+) %S+ %d+ ([01]) %d+ (%d+)')
    list[#list + 1] = { name, floor, runs, closed, math.max(now - heard, 0) }
  end
end
return list
