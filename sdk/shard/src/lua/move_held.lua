-- One step of moving held keys to the shards that route them. KEYS[3] is this shard's hash of them.
--
-- A page is read from the source, copied to its target, and then removed from the source. Each step first fences every
-- grant up to the move's version, so no reader changes a queue meanwhile.
--
-- ARGV: a grant with that version as its epoch, and the step, followed by its arguments:
--   read    The keys' hashes.
--   copy    The generation, the source's index, and the records that it has lost. Then for each key: its hash, its
--           start, its queue's number, `attempts failures due-in delayed urged age`, its error, how many records
--           follow, and for each its slot and body.
--   remove  1 if the lost records were passed on. Then for each key: its hash, its queue's number, and the number of
--           the last record that was copied.

local step = ARGV[5]
local denied, group, _, state = load_group(true)
if state and state.gate == 'removed' and step == 'read' then
  return { 'ok', 0, 0, 0, {} }
elseif denied then
  return { denied }
end
local held = open_held(KEYS[3], ARGV[3])

allow_writes()
if tonumber(call('HGET', guard, 'moved:' .. name) or '0') < epoch then
  call('HSET', guard, 'moved:' .. name, ARGV[4])
  if group.slices then
    raise_range(group.slices, 0, LAST_POINT, epoch)
  end
  group.epoch = epoch
  end_claims(name, group)
end

-- The answer has an item for each of the first keys, also for one that is no longer held.
local function read()
  local page, room = {}, HELD_CALL_BYTES
  for at = 6, #ARGV do
    local queue, records = held.queue(ARGV[at]), nil
    records, room = held.read(queue, MOVE_RECORDS, room)
    page[#page + 1] = { queue.text, held.values('error', { queue.hash })[1] or '', records }
    if room <= 0 then
      break
    end
  end
  return page
end

-- Numbers rise along a queue. So a key remembers the last that it took from each source's queue, and a repeat adds
-- nothing.
local function copy()
  local at, generation, records = 9, ARGV[6], held.records
  held.lost = held.lost + ARGV[8]
  while at <= #ARGV do
    local queue, count = held.queue(ARGV[at]), tonumber(ARGV[at + 5])
    local source, taken, moved = ARGV[7] .. ':' .. ARGV[at + 2], 0, { generation }
    local remembered = words(held.values('moved', { queue.hash })[1])
    for i = 2, remembered[1] == generation and #remembered or 0 do
      local other, number = string.match(remembered[i], '^(%S+)=(%d+)$')
      taken, moved[#moved + 1] = other == source and tonumber(number) or taken, other ~= source and remembered[i] or nil
    end
    for i = 0, count - 1 do
      local header, number = string.match(ARGV[at + 6 + 2 * i], '^(%S+ %S+ %d+) (%d+)')
      if tonumber(number) > taken then
        if queue.records == 0 then
          local retry = words(ARGV[at + 3])
          held.set_retry(queue, retry[1], retry[2], retry[3], retry[4], ARGV[at + 4])
          queue.urged, queue.since = retry[5], digits(math.max(held.now - retry[6], 0))
        end
        held.push(queue, header, ARGV[at + 7 + 2 * i], ARGV[at + 1], false)
        taken = tonumber(number)
      end
    end
    moved[#moved + 1] = source .. '=' .. digits(taken)
    held.set_moved(queue, table.concat(moved, ' '))
    held.put(queue, true)
    at = at + 6 + 2 * count
  end
  held.count_arrivals(held.records - records)
end

local function remove()
  held.lost = ARGV[6] == '1' and 0 or held.lost
  for at = 7, #ARGV, 3 do
    local queue = held.queue(ARGV[at])
    if queue.number == ARGV[at + 1] then
      -- The numbers differ, so this many records reach the last that was copied.
      local last = tonumber(ARGV[at + 2])
      local front = held.front(queue, math.min(last - held.front(queue, 1)[1].number + 1, MOVE_RECORDS))
      for _, record in ipairs(front) do
        record.is_removed = tonumber(record.number) <= last
      end
      held.remove(queue, front)
      held.put(queue)
    end
  end
end

local page = ({ read = read, copy = copy, remove = remove })[step]()
held.save()
return { 'ok', held.now, held.keys, held.lost, page or {} }
