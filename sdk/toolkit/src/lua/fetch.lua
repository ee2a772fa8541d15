-- Says where the log ends and what time it is, and gives the entries after a number, as many as fit.
--
-- ARGV[6]: the number, or nothing for no entries. ARGV[7]: 1 if being read keeps the log alive.
-- ARGV[8]: 1 to trim what is before the number, if the log's incarnation is still ARGV[9].

local entries, bytes, after = {}, 0, tonumber(ARGV[6])
if log.incarnation and after and after < log.seq + 0 then
  local from = int(after + 1)
  repeat
    local step = redis.call('XRANGE', STREAM, from, '+', 'COUNT', FETCH_STEP)
    for _, entry in ipairs(step) do
      entries[#entries + 1], from = entry[2][2], '(' .. entry[1]
      bytes = bytes + #entry[2][2] + OVERHEAD
    end
  until #step < FETCH_STEP or bytes >= FETCH_BYTES
end
if ARGV[8] == '1' and after and after <= log.seq + 0 and ARGV[9] == log.incarnation then
  redis.call('XTRIM', STREAM, 'MINID', int(after))
end
if ARGV[7] == '1' then
  renew()
end
return { position(), NOW_US_TEXT, bytes >= FETCH_BYTES and 1 or 0, entries }
