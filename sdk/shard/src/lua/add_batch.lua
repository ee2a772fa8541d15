-- Adds a packed batch as one entry, which `batch.lua` describes, for a producer or the event store's relay. It follows
-- `admission.lua`.
--
-- The guard's `batches` has the surplus, the id of the last batch, and the count at that id. The count is left out
-- once the stream's last id has been raised past it.

-- `entries` is the stream's length. Returns what `finish_append` needs: the first and the last id, the entry's bytes,
-- and the new value of `batches`. Or it stores nothing, and returns nil with an error or 'not-packed'.
local function add_batch(records, data, entries)
  if call('HGET', guard, 'format') ~= 'packed' then
    return nil, 'not-packed'
  end
  local surplus, last, added = string.match(batches or '0 0-0', '^(%d+) (%S+) ?(%d*)$')

  -- Redis will count the batch as one, so this counts its other records. It fails if an entry has come after `last`.
  local function count_records()
    return redis.pcall('XSETID', stream, last, 'ENTRIESADDED', digits(added + records - 1))
  end

  local counted = added ~= '' and entries > 0 and last == string.match(size_hint or '', ' (%S+)') and count_records()
  for _, exact in ipairs({ false, true }) do
    if not (counted and counted.ok) then
      local shard = costly().describe(exact)
      last, added = shard.last, shard.added
      -- Lua cannot reckon with the ids that another program may have chosen.
      local ms, seq = string.match(last, '^(%d+)-(%d+)$')
      if tonumber(ms) >= PACKED_SEQUENCES or seq + records >= PACKED_SEQUENCES then
        return nil, 'not-packed'
      end
      counted = count_records()
    end
  end
  if counted.err and not redis.acl_check_cmd('XSETID', stream, last) then
    return nil,
      redis.error_reply('NOPERM sending to a packed stream needs the command XSETID; add +xsetid to the Redis ACL')
  elseif counted.err then
    return nil, counted
  end

  local now, ms, seq = now_ms(), string.match(last, '^(%d+)-(%d+)$')
  if now > tonumber(ms) then
    ms, seq = digits(now), -1
  end
  local first, id = ms .. '-' .. digits(seq + 1), ms .. '-' .. digits(seq + records)
  local count = digits(added + records)
  surplus = digits(surplus + records - 1)
  local header = records .. ' ' .. count .. ' ' .. surplus
  local stored = redis.pcall('XADD', stream, id, 'rsc:batch', header, 'rsc:data', data)
  if type(stored) == 'table' then
    call('XSETID', stream, last, 'ENTRIESADDED', digits(added))
    return nil, stored
  end
  return first, id, #data + #header + #'rsc:batchrsc:data', surplus .. ' ' .. id .. ' ' .. count
end

