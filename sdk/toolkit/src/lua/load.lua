-- Gives a structure whole, with the position in its log that it is of.

if KIND == 'list' then
  return { position(), redis.call('LRANGE', KEYS[3], 0, -1) }
end
return { position(), redis.call('HGETALL', KEYS[3]) }
