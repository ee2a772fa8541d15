-- One bounded step of counting entries. Redis can count them only by returning them.

-- Walks down from `from` toward `to`. Returns the entries passed, and the last of them unless that was all.
local function walk_down(from, to)
  local count, bytes = 0, 0
  while count < COUNT_ENTRIES and bytes <= COUNT_BYTES do
    local entries = call('XREVRANGE', stream, from, to, 'COUNT', COUNT_STEP)
    count = count + #entries
    if #entries < COUNT_STEP then
      return count, nil
    end
    bytes = bytes + size_of(entries)
    from = '(' .. entries[#entries][1]
  end
  return count, string.sub(from, 2)
end
