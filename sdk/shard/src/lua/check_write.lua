-- Says whether the shard still has a producer's batch. If it is lost, leaves a report for the leader.
--
-- ARGV: incarnation, the producer's field, the batch's sequence, and its last id.

local incarnation, sequence, id = tonumber(ARGV[1]), tonumber(ARGV[3]), ARGV[4]
local state, remembered, expiry = read_guard(ARGV[2], 'expiry')
local refusal = check_incarnation(state, incarnation)
if refusal then
  return refusal == 'gone' and 'intact' or refusal
elseif state.live and call('EXISTS', stream) == 0 then
  return 'no-guard'
end

-- After a rollback, a late copy of the request may have been decided anew under the same sequence, so the id matters
-- too. All ids of a batch have the same time.
local step = tonumber(string.match(remembered or '0', '^%d+')) - sequence
local has_it = step > 0 or (step == 0 and string.match(remembered, '(%d+)%-%d') == string.match(id, '^%d+'))
-- Producers that were last heard of before the cutoff may have been forgotten. See `trim.lua`.
local cutoff = tonumber(words(expiry)[1] or '0')
if has_it or tonumber(string.match(id, '^%d+')) < cutoff then
  return 'intact'
elseif state.live then
  report_loss(id, true)
end
return 'lost'
