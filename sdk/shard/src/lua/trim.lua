-- Removes the entries that every Redis group has acknowledged and that retention does not keep. It also removes idle
-- producers, and old marks and memos, from the guard.
--
-- ARGV: incarnation, version, keep, retention in milliseconds.
-- Returns the records removed, and 1 if more may be removable.

local keep, retention = tonumber(ARGV[3]), tonumber(ARGV[4])
local state, cursor = read_guard('sweep')
if not is_live_shard(state, tonumber(ARGV[1])) or state.version > tonumber(ARGV[2]) then
  return { 0, 0 }
end
local shard, now = describe(), now_ms()

-- A producer last seen before this time counts as idle. The cutoff follows the clock in two steps of half of
-- PRODUCER_MEMORY_MS, so one jump of the clock cannot expire a producer that is still sending.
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
local scan, idle = call('HSCAN', guard, cursor or '0', 'MATCH', '[mnp]*:*', 'COUNT', PAGE), {}
for field, text in pairs(to_map(scan[2])) do
  local kind, age = string.match(field, '^%a*'), now - tonumber(string.match(text, '(%d+)$') or now)
  local is_stale = not string.find(field, '^note:letter') and string.match(text, '^%S*') ~= memo_stamp(shard)
  local is_idle = kind == 'producer' and age > PRODUCER_MEMORY_MS and now - age < idle_cutoff()
  local is_old_mark = kind == 'mark' and age > MARK_MEMORY_MS and now - age + MARK_MEMORY_MS < idle_cutoff()
  if is_idle or is_old_mark or (kind == 'note' and (age > MEMO_MS or is_stale)) then
    idle[#idle + 1] = field
  end
end
drop_fields(idle)
if scan[1] ~= (cursor or '0') then
  allow_writes()
  call('HSET', guard, 'sweep', scan[1])
end

local retained_from = retention < now and digits(now - retention + 1) .. '-0' or '0-0'
if not shard.first or (shard.length <= keep and not before(shard.first, retained_from)) then
  return { 0, 0 }
end

local groups = redis_groups()
-- A group of ours that the stream lacks will be made again, and then needs every entry.
for _, name in ipairs(words(call('HGET', guard, 'groups'))) do
  if not groups[name] then
    return { 0, 0 }
  end
end
local lowest
for _, group in pairs(groups) do
  local unread = next_unread(shard, group) or HIGHEST_ID
  if not lowest or before(unread, lowest) then
    lowest = unread
  end
end
if not lowest or lowest == shard.first then
  return { 0, 0 }
end

if shard.has_batches then
  local removed, more = remove_oldest(shard, function(id, left)
    return before(id, lowest) and (left >= keep or before(id, retained_from))
  end)
  return { removed, more and 1 or 0 }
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

remove(lowest, shard.length - keep)
if before(shard.first, retained_from) then
  remove(before(retained_from, lowest) and retained_from or lowest, shard.length - removed)
end
update_summary(shard, removed)
return { removed, more and 1 or 0 }
