-- Reads the entries that hold a range of records, from one end. It reads one at a time, so that large ones end the
-- call early. It writes nothing.
--
-- ARGV: 1 to begin at the top, the lowest id, the highest, the records that are enough, and the most bytes. To read no
-- further than the end of a generation, and to describe the shard too, the incarnation and that generation follow.
-- Returns the highest id in force, the entries, the first record after them with the size of its entry, and the
-- description.

local is_backward, low, high = ARGV[1] == '1', ARGV[2], ARGV[3]
local wanted, room = tonumber(ARGV[4]), tonumber(ARGV[5])
cache = function() end

local description = {}
if ARGV[6] then
  local state, cut, last = read_guard('cut:' .. ARGV[7], 'last')
  local refusal = check_incarnation(state, tonumber(ARGV[6]))
  if refusal then
    return { refusal }
  elseif not state.live then
    return { 'removed', last or '0-0' }
  elseif call('EXISTS', stream) == 0 then
    return { 'no-guard' }
  end
  -- A generation that has ended without a cut here has no record in this shard.
  cut = state.generation > tonumber(ARGV[7]) and (cut or '0-0')
  high = cut and before(cut, high) and cut or high
  local shard = describe()
  description = { state.generation, shard.first or false, shard.last, shard.added, shard.removed, now_ms() }
end

local function entry_after(id)
  if is_backward then
    return before(low, id) and read_range('XREVRANGE', '(' .. id, low, 1)[1]
  end
  return id ~= HIGHEST_ID and read_range('XRANGE', '(' .. id, '+', 1)[1]
end

local entries, entry = {}, nil
if is_backward then
  entry = entry_holding(high) or read_range('XREVRANGE', high, low, 1)[1]
else
  entry = read_range('XRANGE', low, '+', 1)[1]
end
while entry do
  local size, first = size_of({ entry }), first_id(entry[1], records_in(entry))
  local from, to = before(first, low) and low or first, before(high, entry[1]) and high or entry[1]
  if wanted <= 0 or size > room or #entries == PAGE or before(to, from) then
    return { 'ok', high, entries, { is_backward and to or from, size }, description }
  end
  entries[#entries + 1], wanted, room = entry, wanted - records_in(entry), room - size
  entry = entry_after(entry[1])
end
return { 'ok', high, entries, {}, description }
