-- Keeps the guard's `run`: the latest entries in a row that came through these scripts and are of one size class.
--
-- Its words are the first id, the last id, and the most bytes that one of these entries has, from which a reader
-- knows how many it can ask for at once. Two counts follow for `describe.lua`: how often another writer has come in
-- between, and the entries that these scripts have ever added.

-- The run after `count` entries from `first` through `last` were added. `largest` is the bytes of the largest.
local function extend_run(run, first, last, count, largest)
  local size = RUN_BYTES
  while size < largest do
    size = size * 4
  end
  local from, through, its_size, breaks, total = string.match(run or '', '^(%S+) (%S+) (%d+) (%d+) (%d+)$')
  if not from or #call('XRANGE', stream, '(' .. through, '(' .. first, 'COUNT', 1) > 0 then
    from, breaks = first, (breaks or 0) + 1
  elseif tonumber(its_size) ~= size then
    from = first
  end
  return string.format('%s %s %d %d %d', from, last, size, breaks, (total or 0) + count)
end
