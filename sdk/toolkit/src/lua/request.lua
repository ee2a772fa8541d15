-- Appends a batch of requests if any responder is registered. KEYS[3]: the responders, scored by when they expire.
--
-- The entry's first item names them. Only they answer, so the caller knows how many replies to expect.

return once(function(requests, count)
  local responders = redis.call('ZRANGE', KEYS[3], int(NOW_US), '+inf', 'BYSCORE')
  if #responders > 0 then
    add(1 + count, pack({ table.concat(responders, ' ') }) .. requests)
  end
  local results, result = {}, string.format('%d %d', #responders, NOW_US)
  for i = 1, count do
    results[i] = result
  end
  return results
end)
