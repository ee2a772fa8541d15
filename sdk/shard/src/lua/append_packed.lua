-- Stores a producer's batch as one entry. It follows `add_batch.lua` and `sequence.lua`.
--
-- Its ARGV are the number of records, the packed batch, and the database if that goes with the notification, or ''.
-- The answer 'not-packed' decides nothing: the caller sends the same sequence as plain entries.

local records = tonumber(ARGV[5])
local first, last, bytes, batches_field = add_batch(records, ARGV[6], entries)
if not first then
  return last == 'not-packed' and last or refused(last)
end
notified_batch = ARGV[7] ~= '' and ARGV[7] .. ' ' .. ARGV[6]
finish_append(first, last, records, 1, bytes,
  producer, sequence .. ' ' .. first .. ' ' .. string.match(first, '^%d+'), 'batches', batches_field)
return first
