-- One bounded step of counting records. Redis can count them only by returning them.

-- Walks down the entries from `from` toward `position`. Returns their records after it, and the id of the last entry
-- unless that was all.
local function walk_down(from, position)
  local count, walked, ceiling = 0, 0, bytes_read + COUNT_BYTES
  while walked < COUNT_ENTRIES and bytes_read <= ceiling do
    local entries = read_range('XREVRANGE', from, '(' .. position, READ_STEP)
    for _, entry in ipairs(entries) do
      count, walked = count + records_after(position, entry[1], records_in(entry)), walked + 1
    end
    if #entries < READ_STEP then
      return count, nil
    end
    from = '(' .. entries[#entries][1]
  end
  return count, string.sub(from, 2)
end
