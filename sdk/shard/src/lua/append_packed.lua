-- Stores a batch as one entry. It follows `add_batch.lua` and `refused.lua`.
--
-- Its ARGV are the number of records and the packed batch.
-- The answer 'not-packed' decides nothing: the caller sends the same request as plain entries.

local records = tonumber(ARGV[6])
local first, last, bytes, batches_field = add_batch(records, ARGV[7], entries)
if not first then
  return last == 'not-packed' and last or refused(last)
end
return finish_batch(first, last, records, 1, bytes, 'batches', batches_field)
