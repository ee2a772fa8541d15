-- A slice's owner moves a held record to the dead letters.
--
-- ARGV: those of `letter.lua`, with the record's `shard/id` as the script's own, and then its key's hash.

local denied, group = check_claim()
if denied then
  return { denied }
end
local held = open_held(KEYS[4], ARGV[3])
if held.lost > 0 then
  return { 'unclaimed' }
end
local queue = held.queue(ARGV[9])
local front = held.front(queue, queue.first == ARGV[5] and 1 or HELD_READ_RECORDS + 1)
for _, record in ipairs(front) do
  if record.id == ARGV[5] then
    record.is_removed = true
    return { 'ok', give_up_held(held, queue, front, group.own)[1] or 'full' }
  end
end
return { 'ok', 'settled' }
