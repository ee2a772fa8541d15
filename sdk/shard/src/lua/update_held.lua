-- A slice's owner changes and reads its held keys. KEYS[3] is their hash.
--
-- ARGV: the grant, then the number of its claim, the updates so far, and those of `outputs.lua` or ''. Then for each
-- key: its hash, its start, the `shard/id`s to remove, a record's `shard/id attempts failures due-in delayed` or '', that
-- record's error, how many records to read, how many to add, and for each of those its header and body. The number to
-- read may be followed by the generation and the id that redriven records are placed after.

local denied, group, state = check_claim()
if denied then
  return { denied }
end
local own, held = group.own, open_held(KEYS[3], ARGV[3])
local is_stage = ARGV[7] ~= ''
if held.lost > 0 or (by_key and (not is_stage and own.claim ~= tonumber(ARGV[5]) or own.updates ~= tonumber(ARGV[6]))) then
  return { 'unclaimed' }
end
-- A late update of an earlier claim would place a newer redrive before records that were handled since.
if not by_key and not is_stage and latest_claim(call('HGET', guard, 'claim:' .. name)) > tonumber(ARGV[5]) then
  return { 'unclaimed' }
end

-- Whether the slice has passed every record of a generation that has ended. The leader may then have moved on, and new
-- outputs of a held key could be overtaken from its next shard. Records without a key hold the leader up.
local function is_finished(generation)
  if state.generation <= tonumber(generation) or held.keyless == 1 then
    return false
  end
  local cut = call('HGET', guard, 'cut:' .. generation) or '0-0'
  local unread = before(own.position, cut) and id_after(describe(), own.position)
  return not unread or before(cut, unread)
end

local outputs = is_stage and open_outputs(group, 7, own.position)
if is_stage and (not outputs or (by_key and outputs.batches > 0 and is_finished(outputs.generation))) then
  return { 'unclaimed' }
end

local is_full = false

-- Adds `count` records from ARGV[from] on, and returns how many of them the queue has now or had before.
local function add(queue, preview, from, count)
  for i = 0, count - 1 do
    local header = ARGV[from + 2 * i]
    local id = string.match(header, '/(%S+)')
    if before(queue.through, id) then
      if not held.has_room(queue) then
        is_full = true
        return i
      end
      held.push(queue, header, ARGV[from + 2 * i + 1], preview, true)
      queue.through = id
    end
  end
  return count
end

local function remove(queue, ids)
  -- They are nearly always the first ones.
  for _, count in ipairs({ math.min(#ids, HELD_READ_RECORDS + 1), HELD_READ_RECORDS + 1 }) do
    local front, wanted, found = held.front(queue, count), {}, 0
    for _, id in ipairs(ids) do
      wanted[id] = true
    end
    for _, record in ipairs(front) do
      record.is_removed, found = wanted[record.id], found + (wanted[record.id] and 1 or 0)
      wanted[record.id] = nil
    end
    if found == #ids or count > HELD_READ_RECORDS then
      return held.remove(queue, front)
    end
  end
end

allow_writes()
local answers, room, at = {}, HELD_CALL_BYTES, outputs and 9 + 4 * outputs.batches or 8
while at <= #ARGV do
  local queue, retry, count = held.queue(ARGV[at]), words(ARGV[at + 3]), tonumber(ARGV[at + 6])
  local read, generation, redriven_after = unpack(words(ARGV[at + 5]))
  if generation then
    held.place(queue, generation, redriven_after)
  end
  local added = add(queue, ARGV[at + 1], at + 7, count)
  remove(queue, words(ARGV[at + 2]))
  if retry[1] == queue.first then
    held.set_retry(queue, retry[2], retry[3], retry[4], retry[5], ARGV[at + 4])
  end
  queue.after = '0-0'
  held.put(queue)
  local records
  records, room = held.read(queue, math.min(tonumber(read), HELD_READ_RECORDS), room)
  answers[#answers + 1], at = { queue.text, added, records }, at + 7 + 2 * count
end
held.save()
if by_key then
  own.updates = own.updates + 1
  group.slices.put(own)
end
if outputs then
  outputs.save()
  if group.has_pending then
    acknowledge_ahead(name, outputs.acked)
  end
end
return { 'ok', held.now, is_full and 1 or 0, answers, outputs and outputs.outboxed or {} }
