-- Keeps the size hint in the guard's `run` field. It covers the latest consecutive entries that were appended by
-- these scripts and are of one size class.
--
-- It holds the first id, the last id, and the most bytes that one of these entries has, from which a reader knows how
-- many it can fetch at once. Two counts follow for `describe.lua`: how often another program has appended in between,
-- and how many entries these scripts have ever added.

-- The hint after `count` entries from `first` through `last` were added. `largest` is the bytes of the largest.
-- It also returns the id before `first`, unless another program has appended since. With `follows_hint`, the
-- caller knows that none has.
local function extend_size_hint(hint, first, last, count, largest, follows_hint)
  local size = LEAST_SIZE_CLASS
  while size < largest do
    size = size * 4
  end
  local from, through, stored_size, breaks, total = string.match(hint or '', '^(%S+) (%S+) (%d+) (%d+) (%d+)$')
  if not from or not follows_hint and #call('XRANGE', stream, '(' .. through, '(' .. first, 'COUNT', 1) > 0 then
    from, through, breaks = first, nil, (breaks or 0) + 1
  elseif tonumber(stored_size) ~= size then
    from = first
  end
  return string.format('%s %s %d %s %d', from, last, size, breaks, (total or 0) + count), through
end
