-- What a stage adds to a commit or an update of held keys. It follows `grant.lua` and `source.lua`.
--
-- Its ARGV: `claim token batches generation`, the acknowledged ids, and for each batch its stream, the number of its
-- records, the bytes that it counts, and its records.

-- Checks the outputs at ARGV[at], for a request that leaves its slice at `position`. Returns nil if the reader must claim
-- again. Otherwise the caller puts a slice that is ordered by key, and calls `save` once the position has moved.
local function open_outputs(group, at, position)
  local claim, token, batches, generation = string.match(ARGV[at], '^(%d+) (%x+) (%d+) (%d+)$')
  local own, acked, fields = group.own, words(ARGV[at + 1]), { 'claim:' .. name, acked_field(group.own), 'outputs:' .. ARGV[3] }
  batches = tonumber(batches)
  for i = 1, batches do
    fields[3 + i] = 'outbox:' .. ARGV[3] .. '/' .. ARGV[at + 4 * i - 2]
  end
  local stored, writes, outboxed = call('HMGET', guard, unpack(fields)), {}, {}
  if by_key and own.claim ~= tonumber(claim) or not by_key and stored[1] ~= ARGV[4] .. ' ' .. claim then
    return nil
  end

  -- Ids past the request's highest take no room. A merge can bring any number, and the reader could never get to them.
  if #acked > 0 and #(stored[2] or '') + #ARGV[at + 1] > #'0-0' * ACKED_IDS then
    local highest, known, count = position, {}, 0
    for _, id in ipairs(acked) do
      highest = before(highest, id) and id or highest
    end
    for _, id in ipairs(words((stored[2] or '') .. ' ' .. ARGV[at + 1])) do
      count, known[id] = count + (not known[id] and before(position, id) and not before(highest, id) and 1 or 0), true
    end
    if count > ACKED_IDS then
      return nil
    end
  end

  if by_key then
    own.claim = own.claim + 1
  else
    writes = { fields[1], ARGV[4] .. ' ' .. digits(claim + 1) }
  end
  if batches > 0 then
    local now, waiting, streams = digits(now_ms()), string.match(stored[3] or '0', '^(%d+)(.*)$')
    for i = 1, batches do
      local field, output, records, bytes, data = fields[3 + i], unpack(ARGV, at + 4 * i - 2, at + 4 * i + 1)
      local floor, revision, after, total = parse_source(field,
        stored[3 + i] or '1 0 0000000000000000 0 0 0000000000000000 0', '(%d+ %x+) (%d+)')
      local number = string.match(after, '^%d+')
      local last, header, n = digits(number + records) .. ' ' .. token, field .. '/' .. number, #writes
      total, waiting, streams = total + bytes, waiting + records, after == floor and streams .. ' ' .. output or streams
      writes[n + 1], writes[n + 2] = field, '1 ' .. floor .. ' ' .. revision .. ' ' .. last .. ' ' .. digits(total)
      writes[n + 3], writes[n + 4] = header, after .. ' ' .. last .. ' ' .. bytes .. ' ' .. now
      writes[n + 5], writes[n + 6] = header .. '/records', data
      outboxed[i] = { after, total }
    end
    writes[#writes + 1], writes[#writes + 2] = fields[3], digits(waiting) .. streams
    if not stored[3] then
      writes[#writes + 1], writes[#writes + 2] = 'has-outputs', '1'
    end
  end

  local function save()
    if #writes > 0 then
      call('HSET', guard, unpack(writes))
    end
    if stored[2] or #acked > 0 then
      keep_acked(own, acked, math.huge)
    end
  end
  return { save = save, acked = acked, batches = batches, generation = generation, outboxed = outboxed }
end

