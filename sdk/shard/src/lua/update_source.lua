-- Changes a named producer or an outbox, and reads it. It follows `source.lua`.
--
-- ARGV: incarnation, the source's field, the floor as `number token`, the revision that the caller knows, and a new
-- route's revision and bytes or twice ''. Then for a producer: its run's id, 1 if it claims, its first number, and 1 if it
-- closes. For an outbox: its group's incarnation, its stream, and the mark after which to read or ''.
--
-- It always writes, for the WAIT that follows.

local field, new_floor, known, proposed = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local is_producer = string.sub(field, 1, 7) == 'source:'
local claims, totals_field = is_producer and ARGV[8] == '1', is_producer and 'sources' or 'outputs:' .. ARGV[7]
local state, text, totals = read_guard(field, totals_field)
local refusal = check_incarnation(state, tonumber(ARGV[1]))
if refusal then
  return { refusal }
elseif not state.live or not text and not claims then
  -- A removed shard can be created again.
  return { claims and 'no-guard' or 'gone' }
end

local now, writes, dropped, revision = now_ms(), {}, {}, nil

local function write(name, value)
  writes[#writes + 1], writes[#writes + 2] = name, value
end

local function number_of(mark)
  return string.match(mark, '^%d+')
end

local function replace_route()
  if proposed ~= '' and revision == known then
    revision = proposed
    write(field .. '/route', ARGV[6])
  end
end

-- Returns the answer, without the route.
local function update_producer()
  local floor, runs, run, first, closed, fresh
  floor, revision, runs, run, first, closed, fresh = parse_source(field,
    text or '1 0 0000000000000000 0 0 - 0 1 0 0', '(%d+) (%S+) (%d+) ([01]) (%d+) %d+')
  if run ~= ARGV[7] and not claims then
    return { 'fenced' }
  elseif not text and tonumber(totals or '0') >= PRODUCER_NAMES then
    return { 'too-many' }
  elseif not text then
    write('sources', digits((totals or 0) + 1))
  end
  local is_forgotten = closed == '0' and now - fresh > SOURCE_MEMORY_MS
  if not is_forgotten then
    -- Numbers have 64 bits, so they are compared as text.
    local old, new = number_of(floor), number_of(new_floor)
    floor = (#old < #new or (#old == #new and old < new)) and new_floor or floor
    -- A run that only claims has not yet renewed the marks that the run before left above the floor.
    fresh = (claims and closed == '0') and fresh or digits(now)
    runs, first = run == ARGV[7] and runs or digits(runs + 1), first == '0' and ARGV[9] or first
    replace_route()
    text = table.concat({ '1', floor, revision, runs, ARGV[7], first, ARGV[10], fresh, digits(now) }, ' ')
  end
  write(field, text)
  return { 'ok', runs, first, floor, is_forgotten and 1 or 0, floor, 0, {} }
end

local function update_outbox()
  local floor, last, bytes
  floor, revision, last, bytes = parse_source(field, text, '(%d+ %x+) (%d+)')
  local headers = {}

  -- The batch that follows this mark, or false.
  local function batch_after(mark)
    if headers[mark] == nil then
      local name = field .. '/' .. number_of(mark)
      local after, through, size, time =
        string.match(call('HGET', guard, name) or '', '^(%d+ %x+) (%d+ %x+) (%d+) (%d+)$')
      headers[mark] = after == mark and tonumber(number_of(through)) > tonumber(number_of(after))
        and { name = name, last = through, bytes = tonumber(size), time = tonumber(time) }
    end
    return headers[mark]
  end

  local function damaged(mark)
    error({ err = 'DAMAGED the batch ' .. field .. '/' .. number_of(mark) .. ' is missing from the guard, or cannot be read' })
  end

  if new_floor ~= floor and (new_floor == last or batch_after(new_floor)) then
    local waiting, streams = string.match(totals or '0', '^(%d+)(.*)$')
    waiting = math.max(waiting - (number_of(new_floor) - number_of(floor)), 0)
    while floor ~= new_floor do
      local batch = batch_after(floor) or damaged(floor)
      dropped[#dropped + 1], dropped[#dropped + 2] = batch.name, batch.name .. '/records'
      floor, bytes, headers[floor] = batch.last, bytes - batch.bytes, false
    end
    local from, to = string.find(streams .. ' ', ' ' .. ARGV[8] .. ' ', 1, true)
    if floor == last and from then
      streams = string.sub(streams, 1, from - 1) .. string.sub(streams, to)
    end
    write(totals_field, digits(waiting) .. streams)
  end
  replace_route()
  write(field, '1 ' .. floor .. ' ' .. revision .. ' ' .. last .. ' ' .. digits(bytes))

  local oldest, batches = floor ~= last and (batch_after(floor) or damaged(floor)), {}
  if ARGV[9] ~= '' then
    local after, room = (ARGV[9] == last or batch_after(ARGV[9])) and ARGV[9] or floor, OUTBOX_READ_BYTES
    while after ~= last and room > 0 do
      local batch = batch_after(after) or damaged(after)
      batches[#batches + 1] = { after, batch.last, call('HGET', guard, batch.name .. '/records') or damaged(after) }
      after, room = batch.last, room - batch.bytes
    end
  end
  return { 'ok', 0, 0, floor, oldest and now - oldest.time > SOURCE_MEMORY_MS and 1 or 0, last, bytes, batches }
end

local answer = is_producer and update_producer() or update_outbox()
if answer[1] == 'ok' then
  allow_writes()
  call('HSET', guard, unpack(writes))
  drop_fields(dropped)
  local is_news = revision ~= '0' and revision ~= known and revision ~= proposed
  answer[9], answer[10] = revision, is_news and call('HGET', guard, field .. '/route') or ''
end
return answer
