-- Writes to the guard and changes nothing, so that a WAIT behind it covers every earlier write.

if read_guard() then
  allow_writes()
  call('HSET', guard, 'layout', LAYOUT)
end
return 'ok'
