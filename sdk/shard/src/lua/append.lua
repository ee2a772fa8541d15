-- Decides one sequence of one producer, once.
--
-- ARGV: incarnation, generation, the producer's field, sequence, then runs of records. A run is a number
-- of records, the number of fields that each has, the fields' names, and then every record's values. Last come
-- the bytes of the largest record.
-- Returns the first id of the batch, or a word.

local incarnation, generation, producer, sequence = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local state, max_len, overflow, remembered, run = read_guard('max-len', 'overflow', producer, 'run')
stores_records = true

if not state or state.incarnation < incarnation then
  return 'no-guard'
elseif state.incarnation > incarnation or state.gate == 'deleted' then
  return 'gone'
end
local length = state.live and call('XLEN', stream)
if length == 0 and call('EXISTS', stream) == 0 then
  return 'no-guard'
end

local function decide(decision)
  allow_writes()
  call('HSET', guard, producer, sequence .. ' ' .. decision .. ' ' .. digits(now_ms()))
  return decision
end

local last_sequence, last_decision = string.match(remembered or '0 none', '^(%d+) (%S+)')
local step = tonumber(sequence) - tonumber(last_sequence)
if step > 1 or last_decision == 'gap' then
  -- For good: the producer sends the batch again under a new id, and late copies could otherwise close the gap.
  -- The last sequence stays, as it tells the producer which of its batches the shard still has.
  sequence = last_sequence
  return decide('gap')
elseif step == 0 then
  -- Written again, because a WAIT after a script that wrote nothing need not wait.
  return decide(last_decision)
elseif step < 0 then
  return 'late'
end

local opens = state.gate == 'sealed' and generation == state.generation + 1
if #ARGV == 5 then
  return decide('voided')
elseif not state.live or generation < state.generation then
  return decide('stale-generation')
elseif generation == state.generation and state.gate == 'sealed' then
  return decide('sealed')
elseif not opens and (generation > state.generation or state.gate ~= 'open') then
  return decide('not-open')
end

local function open_gate()
  if opens then
    allow_writes()
    call('HSET', guard, 'generation', ARGV[2], 'gate', 'open')
    ring()
  end
end

local limit = tonumber(max_len)
if overflow == 'push-back' and length >= limit and unread() >= limit then
  open_gate()
  return decide('full')
end

local args, fields = ARGV, {}

-- The names at `names`, each with its value from `values`, as the arguments of an XADD.
local function record(names, values, width)
  for i = 1, width do
    fields[2 * i - 1], fields[2 * i] = args[names + i - 1], args[values + i - 1]
  end
  return unpack(fields, 1, 2 * width)
end

-- This must be the script's first write: that is the one that Redis refuses on full memory.
local first = redis.pcall('XADD', stream, '*', record(7, 7 + args[6], tonumber(args[6])))
if type(first) == 'table' then
  if string.find(first.err, 'last possible ID', 1, true) then
    return redis.error_reply('FOREIGN another program added an entry with the highest id, so none can follow')
  elseif not string.find(first.err, 'OOM ', 1, true) then
    return first
  end
  open_gate()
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

run = extend_run(run, first, last, added, tonumber(args[#args]))
call('HSET', guard, producer, sequence .. ' ' .. first .. ' ' .. ms, 'run', run)
if overflow == 'drop-oldest' and length + added > limit and unread() > limit then
  call('XTRIM', stream, 'MAXLEN', max_len)
end
if opens then
  open_gate()
else
  ring()
end
return first
