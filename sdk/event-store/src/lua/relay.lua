-- Adds commits to a shard of the feed. The guard keeps a watermark for each bucket, and only the commit after it
-- is taken, so any number of relays may offer the same ones.
--
-- ARGV: incarnation, generation. Then for each bucket: its number, a mark that the feed is known to have passed,
-- the number of the first commit offered, how many follow, and those commits.
-- Returns a word, and each bucket's watermark, also if the shard takes nothing.

local ARGV, sub = ARGV, string.sub
local refusal = check_guard()
local has_guard = not refusal
refusal = refusal or check_gate() or check_stream() or check_capacity()

local offers, fields, at = {}, {}, 3
while at < #ARGV do
  offers[#offers + 1], fields[#fields + 1] = at, 'relay:' .. ARGV[at]
  at = at + 4 + tonumber(ARGV[at + 3])
end
local stored = has_guard and call('HMGET', guard, unpack(fields)) or {}

local reply, raised = { refusal or 'ok' }, {}
local first_id, last_id, added, largest = nil, nil, 0, 0
for i, offer in ipairs(offers) do
  -- The guard's own is missing or old while this shard has taken nothing of the bucket in this generation.
  local mark = ARGV[offer + 1]
  local number = tonumber(sub(mark, 1, -18))
  local own = stored[i] and tonumber(sub(stored[i], 1, -18))
  if own and own >= number then
    mark, number = stored[i], own
  end
  local first, count = tonumber(ARGV[offer + 2]), tonumber(ARGV[offer + 3])
  local known = number + 1 - first
  if not refusal and known >= 0 and known < count then
    for commit = offer + 4 + known, offer + 3 + count do
      last_id = call('XADD', stream, '*', 'rsc:key', ARGV[offer], 'commit', ARGV[commit])
      first_id, added = first_id or last_id, added + 1
      largest = math.max(largest, #'rsc:key' + #ARGV[offer] + #'commit' + #ARGV[commit])
    end
    mark = string.format('%d ', first + count - 1) .. sub(ARGV[offer + 3 + count], 2, 17)
    raised[#raised + 1] = fields[i]
    raised[#raised + 1] = mark
  end
  reply[i + 1] = mark
end

if #raised > 0 then
  finish_append(first_id, last_id, added, largest, unpack(raised))
elseif has_guard then
  -- For the WAIT that follows: a watermark is passed on only once the replicas have it.
  allow_writes()
  call('HSET', guard, 'layout', LAYOUT)
end
return reply
