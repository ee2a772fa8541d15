-- Adds commits to a shard of the feed. The guard keeps a watermark for each bucket and takes only the commits after
-- it, so any number of relays may send the same ones.
--
-- ARGV: incarnation, generation. Then for each bucket: its number, a commit id that the feed is known to have passed,
-- the number of the first commit sent, how many follow, and those commits.
-- Returns 'ok' or a refusal, and in either case each bucket's watermark.

local ARGV, sub = ARGV, string.sub
local refusal = check_guard()
local has_guard = not refusal
refusal = refusal or check_gate() or check_stream() or check_capacity()

local batches, fields, at = {}, {}, 3
while at < #ARGV do
  batches[#batches + 1], fields[#fields + 1] = at, 'relay:' .. ARGV[at]
  at = at + 4 + tonumber(ARGV[at + 3])
end
local stored = has_guard and call('HMGET', guard, unpack(fields)) or {}

local reply, raised = { refusal or 'ok' }, {}
local first_id, last_id, added, largest = nil, nil, 0, 0
for i, batch in ipairs(batches) do
  -- The guard's watermark is missing or old until this shard takes a commit of the bucket in this generation.
  local watermark = ARGV[batch + 1]
  local number = tonumber(sub(watermark, 1, -18))
  local stored_number = stored[i] and tonumber(sub(stored[i], 1, -18))
  if stored_number and stored_number >= number then
    watermark, number = stored[i], stored_number
  end
  local first, count = tonumber(ARGV[batch + 2]), tonumber(ARGV[batch + 3])
  local duplicates = number + 1 - first
  if not refusal and duplicates >= 0 and duplicates < count then
    for commit = batch + 4 + duplicates, batch + 3 + count do
      last_id = call('XADD', stream, '*', 'rsc:key', ARGV[batch], 'commit', ARGV[commit])
      first_id, added = first_id or last_id, added + 1
      largest = math.max(largest, #'rsc:key' + #ARGV[batch] + #'commit' + #ARGV[commit])
    end
    watermark = string.format('%d ', first + count - 1) .. sub(ARGV[batch + 3 + count], 2, 17)
    raised[#raised + 1] = fields[i]
    raised[#raised + 1] = watermark
  end
  reply[i + 1] = watermark
end

if #raised > 0 then
  finish_append(first_id, last_id, added, added, largest, unpack(raised))
elseif has_guard then
  -- For the WAIT that follows: a watermark is passed on only once the replicas have it.
  allow_writes()
  call('HSET', guard, 'layout', state.layout)
end
return reply
