-- ARGV: incarnation.

local state = read_guard()
if not state or not state.live or state.incarnation ~= tonumber(ARGV[1]) or call('EXISTS', stream) == 0 then
  return { 'missing' }
end
return { 'ok', view() }
