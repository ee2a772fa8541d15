-- One bounded step of counting entries. Redis can count them only by returning them.

-- Walks down from `from` toward `to`. Returns the entries passed, and the last of them unless that was all.
local function walk_down(from, to)
  local count, ceiling = 0, bytes_read + COUNT_BYTES
  while count < COUNT_ENTRIES and bytes_read <= ceiling do
    local entries = read_range('XREVRANGE', from, to, READ_STEP)
    count = count + #entries
    if #entries < READ_STEP then
      return count, nil
    end
    from = '(' .. entries[#entries][1]
  end
  return count, string.sub(from, 2)
end
