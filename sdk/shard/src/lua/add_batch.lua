-- Adds a packed batch as one entry, which `batch.lua` describes. It follows `admission.lua`.
--
-- The guard's `batches` has the surplus, the id of the last batch, and the count at that id. The count is left out
-- once the stream's last id has been raised past it.

-- `entries` is the stream's length. Returns what `finish_append` needs: the first and the last id, the entry's bytes,
-- and the new value of `batches`. Or it stores nothing, and returns nil with an error or 'not-packed'.
local function add_batch(records, data, entries)
  if call('HGET', guard, 'format') ~= 'packed' then
    return nil, 'not-packed'
  elseif not redis.acl_check_cmd('XSETID', stream, '0-0') then
    return nil,
      redis.error_reply('NOPERM sending to a packed stream needs the command XSETID; add +xsetid to the Redis ACL')
  end
  local now, surplus, last, added = now_ms(), string.match(batches or '0 0-0', '^(%d+) (%S+) ?(%d*)$')
  surplus = digits(surplus + records - 1)

  -- Adds the batch after `last`. Redis refuses it if the stream's last id is not below the batch's.
  local function add()
    local ms, seq = string.match(last, '^(%d+)-(%d+)$')
    -- Lua cannot reckon with the ids that another program may have chosen.
    if tonumber(ms) >= PACKED_SEQUENCES or seq + records >= PACKED_SEQUENCES then
      return nil, 'not-packed'
    elseif now > tonumber(ms) then
      ms, seq = digits(now), -1
    end
    local id, count = ms .. '-' .. digits(seq + records), digits(added + records)
    local header = records .. ' ' .. count .. ' ' .. surplus
    local stored = redis.pcall('XADD', stream, id, 'rsc:batch', header, 'rsc:data', data)
    if type(stored) == 'table' then
      return nil, stored
    end
    call('XSETID', stream, id, 'ENTRIESADDED', count)
    return ms .. '-' .. digits(seq + 1), id, #data + #header + #'rsc:batchrsc:data', surplus .. ' ' .. id .. ' ' .. count
  end

  -- Asking Redis for the last id and the count copies two whole entries, so what the guard knows is tried first. That
  -- misses an entry which another program has added and deleted again. Its id could only be among the batch's if ids
  -- run ahead of the clock.
  follows_hint = added ~= '' and entries > 0 and last == string.match(size_hint or '', ' (%S+)')
    and #call('XRANGE', stream, '(' .. last, '+', 'COUNT', 1) == 0
  if not follows_hint then
    local shard = costly().describe()
    last, added = shard.last, shard.added
  end
  if tonumber(string.match(last, '^%d+')) <= now then
    local first, id, bytes, field = add()
    -- A second try helps only if the id was at fault, and not on full memory.
    if first or id ~= 'not-packed' and not string.find(id.err, ' ID', 1, true) then
      return first, id, bytes, field
    end
  end
  local shard = costly().describe(true)
  last, added = shard.last, shard.added
  return add()
end

