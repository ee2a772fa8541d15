-- Removes what every Redis group has acknowledged and is past retention, and forgets idle producers.
--
-- ARGV: incarnation, version, keep, retention in milliseconds.
-- Returns the entries removed, and 1 if more may be removable.

local ABOVE_ALL = '18446744073709551615-18446744073709551615'
local keep, retention = tonumber(ARGV[3]), tonumber(ARGV[4])
local state, names, cursor = read_guard('groups', 'sweep')
if not state or not state.live or state.incarnation ~= tonumber(ARGV[1]) or state.version > tonumber(ARGV[2])
  or call('EXISTS', stream) == 0 then
  return { 0, 0 }
end
local shard, groups, now = describe(), redis_groups(), now_ms()

-- One step of a scan that goes on from call to call.
local scan, idle = call('HSCAN', guard, cursor or '0', 'MATCH', 'producer:*', 'COUNT', PAGE), {}
for field, text in pairs(named(scan[2])) do
  if now - tonumber(string.match(text, '(%d+)$')) > PRODUCER_MEMORY_MS then
    idle[#idle + 1] = field
  end
end
drop_fields(idle)
if scan[1] ~= (cursor or '0') then
  allow_writes()
  call('HSET', guard, 'sweep', scan[1])
end

-- A group of ours that the stream lacks will be made again, and then needs every entry.
for _, name in ipairs(words(names)) do
  if not groups[name] then
    return { 0, 0 }
  end
end
local floor
for _, group in pairs(groups) do
  local unread = next_unread(shard, group) or ABOVE_ALL
  if not floor or before(unread, floor) then
    floor = unread
  end
end
if not floor then
  return { 0, 0 }
end

local removed, more = 0, false

-- Removes up to `most` entries below `below`. Redis enforces both: first for whole nodes of the stream,
-- which it need not read, and then for the few entries that are left in the next node.
local function remove(below, most)
  if most <= 0 or more then
    return
  end
  local whole = call('XTRIM', stream, 'MINID', '~', below, 'LIMIT', math.min(most, TRIM_ENTRIES))
  removed, more = removed + whole, whole > TRIM_ENTRIES / 2
  if whole < most and not more then
    local rest = #call('XRANGE', stream, '-', '(' .. below, 'COUNT', math.min(most - whole, TRIM_EXACT))
    if rest > 0 then
      removed = removed + call('XTRIM', stream, 'MAXLEN', digits(shard.length - removed - rest))
      more = rest == TRIM_EXACT
    end
  end
end

remove(floor, shard.length - keep)
if retention < now then
  local young = digits(now - retention + 1) .. '-0'
  remove(before(young, floor) and young or floor, shard.length - removed)
end
return { removed, more and 1 or 0 }
