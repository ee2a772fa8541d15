-- Removes what every Redis group has acknowledged and is past retention, and forgets idle producers and old notes.
--
-- ARGV: incarnation, version, keep, retention in milliseconds.
-- Returns the entries removed, and 1 if more may be removable.

local keep, retention = tonumber(ARGV[3]), tonumber(ARGV[4])
local state, cursor = read_guard('sweep')
if not state or not state.live or state.incarnation ~= tonumber(ARGV[1]) or state.version > tonumber(ARGV[2])
  or call('EXISTS', stream) == 0 then
  return { 0, 0 }
end
local shard, now = describe(), now_ms()

-- The time before which a producer counts as idle. It follows the clock in two steps of half the memory each, so
-- a clock that jumps ahead cannot have a producer forgotten that is still sending.
local function idle_cutoff()
  local cutoff, reading = string.match(call('HGET', guard, 'expiry') or '0 0', '^(%d+) (%d+)$')
  local step = PRODUCER_MEMORY_MS / 2
  cutoff, reading = tonumber(cutoff), tonumber(reading)
  if now < reading or now > reading + step then
    cutoff = now < reading and 0 or math.max(reading - step, 0)
    allow_writes()
    call('HSET', guard, 'expiry', digits(cutoff) .. ' ' .. digits(now))
  end
  return cutoff
end

-- One step of a scan that goes on from call to call.
local scan, idle = call('HSCAN', guard, cursor or '0', 'MATCH', '[np]*:*', 'COUNT', PAGE), {}
for field, text in pairs(named(scan[2])) do
  local kind, age = string.match(field, '^%a*'), now - tonumber(string.match(text, '(%d+)$') or now)
  local is_void = not string.find(field, '^note:letter') and string.match(text, '^%S*') ~= note_stamp(shard)
  local is_idle = kind == 'producer' and age > PRODUCER_MEMORY_MS and now - age < idle_cutoff()
  if is_idle or (kind == 'note' and (age > NOTE_MS or is_void)) then
    idle[#idle + 1] = field
  end
end
drop_fields(idle)
if scan[1] ~= (cursor or '0') then
  allow_writes()
  call('HSET', guard, 'sweep', scan[1])
end

local young = retention < now and digits(now - retention + 1) .. '-0' or '0-0'
if not shard.first or (shard.length <= keep and not before(shard.first, young)) then
  return { 0, 0 }
end

local groups = redis_groups()
-- A group of ours that the stream lacks will be made again, and then needs every entry.
for _, name in ipairs(words(call('HGET', guard, 'groups'))) do
  if not groups[name] then
    return { 0, 0 }
  end
end
local floor
for _, group in pairs(groups) do
  local unread = next_unread(shard, group) or HIGHEST_ID
  if not floor or before(unread, floor) then
    floor = unread
  end
end
if not floor or floor == shard.first then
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
if before(shard.first, young) then
  remove(before(young, floor) and young or floor, shard.length - removed)
end
note_trim(shard, removed)
return { removed, more and 1 or 0 }
