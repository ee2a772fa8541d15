-- Decides whether a producer's batch may be stored. Each sequence is decided once, and a repeat gets the same answer.
--
-- ARGV: incarnation, generation, the producer's field, sequence, the first id of the sequence before or '' if that stored
-- nothing, those of the file that follows and stores the batch, and `notified`. A call with none for that file voids the
-- sequence. The answer is the batch's first id, or a refusal.
--
-- `notified` is '' unless the records are few. Then it is the records, sealed with the guard's secret. A producer that
-- knows no secret sends '?' and a new one instead, for a guard that has none. If it did not use the guard's secret, the
-- id is followed by a space and that secret, if there is one.

local producer, sequence, id_before = ARGV[3], ARGV[4], ARGV[5]
local refusal, remembered = check_guard(producer)
local entries = not refusal and state.live and call('XLEN', stream)
refusal = refusal or (entries == 0 and check_stream())
if refusal then
  return refusal
end

-- Records the answer to this sequence, so that a repeat gets the same one.
local function decide(decision)
  allow_writes()
  call('HSET', guard, producer, sequence .. ' ' .. decision .. ' ' .. digits(now_ms()))
  return decision
end

local last_sequence, last_decision = string.match(remembered or '0 none', '^(%d+) (%S+)')
local step = tonumber(sequence) - tonumber(last_sequence)
-- After Redis has lost a batch, a late copy of its request is decided anew, and fills its place in the sequence.
if step > 1 or last_decision == 'gap' or (step == 1 and id_before ~= last_decision and id_before ~= '') then
  -- A gap is final. The producer sends the batch again under a new producer id, so late copies must not close the
  -- gap. The last sequence and its id are kept, as they tell the producer which of its batches the shard still has.
  sequence = last_sequence
  decide('gap ' .. (string.match(remembered or '', '%d+%-%d+') or 'none'))
  return 'gap'
elseif step == 0 then
  -- Written again, because WAIT need not wait after a script that wrote nothing.
  return decide(last_decision)
elseif step < 0 then
  return 'late'
end

refusal = #ARGV == 6 and 'voided' or check_gate() or check_capacity(entries)
if refusal then
  if refusal == 'full' and opens then
    open_gate()
  end
  return decide(refusal)
end

-- Follows the XADDs, takes the arguments of `finish_append`, and returns the answer.
local function finish_batch(first, last, records, added_entries, largest, ...)
  return finish_append(first, last, records, added_entries, largest,
    producer, sequence .. ' ' .. first .. ' ' .. string.match(first, '^%d+'), ...)
end

