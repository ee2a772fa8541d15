-- An operator retries a held key now, or gives up its first records, whoever owns it.
--
-- ARGV: those of `letter.lua`, with a grant that has the highest epoch and with the key's hash as the script's own.
-- Then 'retry', the `shard/id` of the first record to give up, or how many to give up.
-- Returns whether the key was held, the letters, the records left, and whether the letters are full.

local denied, group = load_group()
if denied then
  return { denied }
end
local held, action = open_held(KEYS[4], ARGV[3]), ARGV[9]
local queue = held.queue(ARGV[5])
if not queue.text then
  return { 'ok', 0, {}, 0, 0 }
end

local stored, is_full = {}, false
if action == 'retry' then
  allow_writes()
  queue.due, queue.urged = '0', '1'
  held.put(queue)
else
  local count = tonumber(action) or (action == queue.first and 1 or 0)
  local front, room = held.front(queue, math.min(count, HELD_READ_RECORDS)), HELD_CALL_BYTES
  for _, record in ipairs(front) do
    record.is_removed, room = room > 0, room - record.bytes
  end
  local own = group.slices and group.slices.holding(queue.hash) or group
  stored, is_full = give_up_held(held, queue, front, own, true)
end
if action == 'retry' or #stored > 0 then
  end_claims(name, group, queue.hash)
end
return { 'ok', 1, stored, queue.records, is_full and 1 or 0 }
