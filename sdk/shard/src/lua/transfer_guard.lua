-- Hands a guard to a restored cluster, after which the leader of the old one cannot change it.
--
-- ARGV: the owner that a scan found, the new owner, and 1 to also end the shard's generation.

local state = call('TYPE', guard).ok == 'hash' and read_guard()
if not state or state.cluster ~= ARGV[1] then
  return 0
end
allow_writes()
call('HSET', guard, 'cluster', ARGV[2])
if ARGV[3] == '1' and state.live then
  -- Closed and not sealed: a producer that knows of a next generation would open a seal.
  call('HSET', guard, 'gate', 'closed')
  local cut = 'cut:' .. digits(state.generation)
  if not call('HGET', guard, cut) then
    call('HSET', guard, cut, call('TYPE', stream).ok == 'stream' and describe().last or '0-0')
  end
end
return 1
