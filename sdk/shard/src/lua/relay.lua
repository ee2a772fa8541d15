-- Decides whether numbered records may be stored. Each source has a mark, and only records that follow it are taken, so
-- any number of processes may send the same ones.
--
-- ARGV: incarnation, generation, holder, the parts, '', those of the file that follows and stores the records, and
-- `notified` as in `sequence.lua`. A part is its mark's field, `after`, `first`, and its last record as `number token`,
-- each followed by a space. A call without records only reads the marks.
--
-- Stored records are answered as a producer's are. Otherwise the answer is a list: why not, and each mark.

-- Numbers have 64 bits, so they are compared as text.
local function below(a, b)
  return #a < #b or (#a == #b and a < b)
end

local holder, fields, parts = ARGV[3], {}, {}
for field, after, first, through in string.gmatch(ARGV[4], '(%S+) (%d+) (%d+) (%d+ %x+) ') do
  fields[#fields + 1], parts[#parts + 1] = field, { after, first, through }
end
local refusal, first_mark = check_guard(fields[1])
if refusal then
  return { refusal }
end

local marks = #fields == 1 and { first_mark } or call('HMGET', guard, unpack(fields))
local follows, is_fenced = #ARGV > 6, false
for i, part in ipairs(parts) do
  local number, seen = string.match(marks[i] or '0 0', '^(%d+) %x+ ?(%d*)')
  if not number then
    return redis.error_reply('DAMAGED the field ' .. fields[i] .. ' of the guard is not a mark')
  end
  follows, is_fenced = follows and below(number, part[2]) and not below(number, part[1]), is_fenced or below(holder, seen)
end

-- The mark of a bucket has neither a holder nor a time.
local function is_routed(field)
  return string.sub(field, 1, 5) == 'mark:'
end

-- Answers without storing records. It always writes, for the WAIT that follows: a mark is passed on only once the
-- replicas have it.
local function decide(outcome)
  local writes, answer = { 'layout', state.layout }, { outcome }
  for i, field in ipairs(fields) do
    answer[i + 1] = string.match(marks[i] or '0 0000000000000000', '^%d+ %x+')
    if not is_fenced and is_routed(field) and (marks[i] or holder ~= '0') then
      writes[#writes + 1], writes[#writes + 2] = field, answer[i + 1] .. ' ' .. holder .. ' ' .. digits(now_ms())
    end
  end
  allow_writes()
  call('HSET', guard, unpack(writes))
  return answer
end

local entries = state.live and call('XLEN', stream)
refusal = (entries == 0 and check_stream()) or (is_fenced and 'fenced') or check_gate() or (not follows and 'open')
  or check_capacity(entries)
if refusal then
  if refusal == 'full' and opens then
    open_gate()
  end
  return decide(refusal)
end

-- Follows the XADDs, takes the arguments of `finish_append`, and returns the answer.
local function finish_batch(first, last, records, added_entries, largest, ...)
  local writes, ending = { ... }, ' ' .. holder .. ' ' .. string.match(first, '^%d+')
  for i, field in ipairs(fields) do
    writes[#writes + 1], writes[#writes + 2] = field, is_routed(field) and parts[i][3] .. ending or parts[i][3]
  end
  return finish_append(first, last, records, added_entries, largest, unpack(writes))
end

