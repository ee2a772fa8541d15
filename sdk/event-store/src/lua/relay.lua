-- Adds commits to a shard of the feed. The guard keeps a watermark for each bucket and takes only the commits after
-- it, so any number of relays may send the same ones.
--
-- ARGV: incarnation, generation, and all the commits as one packed batch, or ''. Then for each bucket: its number, a
-- commit id that the feed is known to have passed, the number of the first commit sent, how many are sent, and those
-- commits. Of packed commits only the last follows, cut after its token.
-- Returns 'ok' or a refusal, and in either case each bucket's watermark. A packed batch is stored whole, or refused
-- with 'overlap' if a bucket's commits do not begin right after its watermark, or with 'not-packed'.

local ARGV, sub, packed = ARGV, string.sub, ARGV[3] ~= '' and ARGV[3]
local refusal = check_guard()
local has_guard = not refusal
local entries = has_guard and state.live and call('XLEN', stream)
refusal = refusal or check_gate() or (entries == 0 and check_stream()) or check_capacity(entries)

-- Where each bucket's arguments begin, and where the next would.
local starts, fields = { 4 }, {}
while starts[#starts] < #ARGV do
  local at = starts[#starts]
  local count = tonumber(ARGV[at + 3])
  fields[#starts] = 'relay:' .. ARGV[at]
  starts[#starts + 1] = at + 4 + (packed and math.min(count, 1) or count)
end
local stored = has_guard and call('HMGET', guard, unpack(fields)) or {}

local watermarks, raised, raises, added = {}, {}, {}, 0
local first_id, last_id, largest = nil, nil, 0
for i = 1, #fields do
  -- The guard's watermark is missing or old until this shard takes a commit of the bucket in this generation.
  local at, last = starts[i], starts[i + 1] - 1
  local watermark = ARGV[at + 1]
  local number = tonumber(sub(watermark, 1, -18))
  local stored_number = stored[i] and tonumber(sub(stored[i], 1, -18))
  if stored_number and stored_number >= number then
    watermark, number = stored[i], stored_number
  end
  watermarks[i] = watermark
  local first, count = tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
  local duplicates = number + 1 - first
  if packed and count > 0 and duplicates ~= 0 then
    refusal = refusal or 'overlap'
  elseif not refusal and duplicates >= 0 and duplicates < count then
    if not packed then
      for commit = at + 4 + duplicates, last do
        last_id = call('XADD', stream, '*', 'rsc:key', ARGV[at], 'commit', ARGV[commit])
        first_id = first_id or last_id
        largest = math.max(largest, #'rsc:key' + #ARGV[at] + #'commit' + #ARGV[commit])
      end
    end
    added, raises[i] = added + count - duplicates, string.format('%d ', first + count - 1) .. sub(ARGV[last], 2, 17)
    raised[#raised + 1] = fields[i]
    raised[#raised + 1] = raises[i]
  end
end

if packed and not refusal then
  local batches_field
  first_id, last_id, largest, batches_field = add_batch(added, packed, entries)
  if first_id then
    finish_append(first_id, last_id, added, 1, largest, 'batches', batches_field, unpack(raised))
  elseif last_id == 'not-packed' then
    refusal = 'not-packed'
  else
    return last_id
  end
elseif first_id then
  finish_append(first_id, last_id, added, added, largest, unpack(raised))
end
if has_guard and not first_id then
  -- For the WAIT that follows: a watermark is passed on only once the replicas have it.
  allow_writes()
  call('HSET', guard, 'layout', state.layout)
end

local reply = { refusal or 'ok' }
for i, watermark in ipairs(watermarks) do
  reply[i + 1] = not refusal and raises[i] or watermark
end
return reply
