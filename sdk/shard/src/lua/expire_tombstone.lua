-- Deletes the guard if it is a tombstone that got no TTL and has expired.

if call('TYPE', guard).ok == 'hash' and call('HGET', guard, 'expires') then
  local state, expires = read_guard('expires')
  if state and not state.live and now_ms() > tonumber(expires) then
    call('UNLINK', guard)
  end
end
