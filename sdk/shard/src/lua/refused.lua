-- Answers the error of an append's first write, which is the one that Redis refuses on full memory. It follows
-- `sequence.lua` or `relay.lua`.
local function refused(reply)
  if string.find(reply.err, 'last possible ID', 1, true) then
    return redis.error_reply('FOREIGN another program added an entry with the highest id, so none can follow')
  elseif not string.find(reply.err, 'OOM ', 1, true) then
    return reply
  elseif opens then
    open_gate()
  end
  return decide('out-of-memory')
end

