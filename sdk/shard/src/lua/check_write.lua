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

-- After a rollback, a delayed copy of the request may have been refused under the same sequence, so the decision
-- matters too.
local last_sequence, decision = string.match(remembered or '0 none', '^(%d+) (%S+)')
local step = tonumber(last_sequence) - sequence
local has_it = step > 0 or (step == 0 and (decision == 'gap' or string.find(decision, '^%d')))
-- Producers that were last heard of before the cutoff may have been forgotten. See `trim.lua`.
local cutoff = tonumber(words(expiry)[1] or '0')
if has_it or tonumber(string.match(id, '^%d+')) < cutoff then
  return 'intact'
elseif state.live then
  report_loss(id, true)
end
return 'lost'
