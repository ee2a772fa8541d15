-- Trims a shard that holds batches. XTRIM counts entries, so this reads them to count their records.

-- Removes the oldest entries for as long as `may_remove` allows, given an entry's id and the records that would be left.
-- Returns the records removed, and whether the bounds on one call's work ended it.
local function remove_oldest(shard, may_remove)
  local entries, records, ceiling = 0, 0, bytes_read + COUNT_BYTES
  local oldest, more = read_range('XRANGE', '-', '+', 1)[1], false
  while oldest and not more and oldest[1] ~= HIGHEST_ID
    and may_remove(oldest[1], shard.length - records - records_in(oldest)) do
    entries, records = entries + 1, records + records_in(oldest)
    oldest = read_range('XRANGE', '(' .. oldest[1], '+', 1)[1]
    more = oldest ~= nil and (entries == COUNT_ENTRIES or bytes_read > ceiling)
  end
  if entries > 0 then
    call('XTRIM', stream, 'MAXLEN', digits(shard.entries - entries))
    set_first(shard, oldest)
    local surplus = shard.first_surplus or shard.removed_surplus + records - entries
    call('HSET', guard, 'batches-removed', digits(surplus) .. ' ' .. (shard.first or '-'))
  end
  return records, more
end
