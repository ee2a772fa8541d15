-- Stores or refuses a producer's batch. Each sequence is decided once, and a repeat gets the same answer.
--
-- ARGV: incarnation, generation, the producer's field, sequence, then groups of records with the same field names. A
-- group is the number of records, the number of fields in each, the fields' names, and then every record's values.
-- The last argument is the bytes of the largest record. With no records, the call voids the sequence.
-- Returns the first id of the batch, or a refusal.

local producer, sequence = ARGV[3], ARGV[4]
local refusal, remembered = check_guard(producer)
local length = not refusal and state.live and call('XLEN', stream)
refusal = refusal or (length == 0 and check_stream())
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
if step > 1 or last_decision == 'gap' then
  -- A gap is final. The producer sends the batch again under a new producer id, so late copies must not close the
  -- gap. The last sequence is kept, as it tells the producer which of its batches the shard still has.
  sequence = last_sequence
  return decide('gap')
elseif step == 0 then
  -- Written again, because WAIT need not wait after a script that wrote nothing.
  return decide(last_decision)
elseif step < 0 then
  return 'late'
end

refusal = #ARGV == 5 and 'voided' or check_gate() or check_capacity(length)
if refusal then
  if refusal == 'full' and opens then
    open_gate()
  end
  return decide(refusal)
end

-- `fields` is sized for the usual record, as growing a table is slow.
local args, fields = ARGV, { '', '', '', '' }

-- The names at `names`, each with its value from `values`, as the arguments of an XADD.
local function record(names, values, width)
  for i = 1, width do
    fields[2 * i - 1], fields[2 * i] = args[names + i - 1], args[values + i - 1]
  end
  return unpack(fields, 1, 2 * width)
end

local first_width = tonumber(args[6])
-- This must be the script's first write: that is the one that Redis refuses on full memory.
local first = redis.pcall('XADD', stream, '*', record(7, 7 + first_width, first_width))
if type(first) == 'table' then
  if string.find(first.err, 'last possible ID', 1, true) then
    return redis.error_reply('FOREIGN another program added an entry with the highest id, so none can follow')
  elseif not string.find(first.err, 'OOM ', 1, true) then
    return first
  elseif opens then
    open_gate()
  end
  return decide('out-of-memory')
end

local ms = string.match(first, '^%d+')
local next_id, at, stored, added, last = ms .. '-*', 5, 1, 0, first
while at < #args do
  local records, width, names = tonumber(args[at]), tonumber(args[at + 1]), at + 2
  local from, to = names + (1 + stored) * width, names + records * width
  -- The usual record is a payload, with or without a key. These loops are most of a producer's cost.
  local name, second_name = args[names], args[names + 1]
  if width == 1 then
    for i = from, to do
      last = call('XADD', stream, next_id, name, args[i])
    end
  elseif width == 2 then
    for i = from, to, 2 do
      last = call('XADD', stream, next_id, name, args[i], second_name, args[i + 1])
    end
  else
    for i = from, to, width do
      last = call('XADD', stream, next_id, record(names, i, width))
    end
  end
  at, stored, added = to + width, 0, added + records
end

finish_append(first, last, added, tonumber(args[#args]), producer, sequence .. ' ' .. first .. ' ' .. ms)
return first
