-- Adds a redriven record to its key's queue, under a new id. KEYS[3] is the hash of the held keys.
--
-- ARGV: a grant with the highest epoch, then the version and the generation that the request was decided at, 1 if the
-- group's held keys are moved at a reshard, the shard's index, the key's hash and its start, and the record's size and
-- body.

local denied, group, _, state = load_group()
if state and state.gate == 'removed' then
  return { 'ok', 'stale' }
elseif denied then
  return { denied }
end
local is_open = state.gate == 'open' and state.generation == tonumber(ARGV[6])
-- After a move or a seek, the group may read the key from another shard.
local changed = math.max(tonumber(call('HGET', guard, 'moved:' .. name) or '0'), group.reset)
if changed > tonumber(ARGV[5]) or not (ARGV[7] == '1' or is_open) then
  return { 'ok', 'stale' }
end
local held = open_held(KEYS[3], ARGV[3])
local queue = held.queue(ARGV[9])
if not held.has_room(queue) then
  return { 'ok', 'full' }
end

-- No entry that Redis numbers has such a sequence, and it is above the id of the record that was given up.
local last, now = describe().last, digits(held.now) .. '-0'
local id = split_id(before(last, now) and now or last) .. '-' .. digits(REDRIVE_SEQUENCE + held.serial)
allow_writes()
if queue.records == 0 then
  queue.after = last
end
held.push(queue, ARGV[8] .. '/' .. id .. ' ' .. ARGV[6] .. '/? ' .. ARGV[11], ARGV[12], ARGV[10], false)
held.put(queue)
held.count_arrivals(1)
held.save()
end_claims(name, group, queue.hash)
return { 'ok', id }
