-- Appends a batch of requests if any responder is registered. KEYS[3]: the responders, scored by when they expire.
--
-- The entry's first item names them. Only they answer, so the caller knows how many replies to expect.

return once(function(requests, count)
  local responders = redis.call('ZRANGE', KEYS[3], NOW_US_TEXT, '+inf', 'BYSCORE')
  if #responders > 0 then
    add(1 + count, pack({ table.concat(responders, ' ') }) .. requests)
  end
  local results, result = {}, int(#responders) .. ' ' .. NOW_US_TEXT
  for i = 1, count do
    results[i] = result
  end
  return results
end, true)
