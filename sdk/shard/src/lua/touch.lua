-- Writes to the guard and changes nothing, so that a WAIT behind it covers every earlier write.

local state = read_guard()
if state then
  allow_writes()
  call('HSET', guard, 'layout', state.layout)
end
return 'ok'
