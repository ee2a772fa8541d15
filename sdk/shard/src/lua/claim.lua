-- Raises a grant's slice to its epoch, and returns where its reader starts.
--
-- ARGV: the grant, then the last id that the reader has seen or '', 1 if it has found different records under ids that
-- it had already read, and the claim's number.
-- Returns 'held' if it has to be called again with the group's held keys as KEYS[3]. While a slot migrates, Redis
-- refuses a script that names a missing key, and most groups have no such key.

local seen, forked, number = ARGV[5], ARGV[6] == '1', tonumber(ARGV[7])
local denied, group, actual = load_group(true)
if denied then
  return { denied }
end
local moved, mirror, last_claim, announced, told, skipped, outputs = unpack(call('HMGET', guard, 'moved:' .. name,
  'held:' .. ARGV[3], 'claim:' .. name, 'announced', 'told:' .. name, 'skipped:' .. name, 'outputs:' .. ARGV[3]))
if moved and tonumber(moved) >= epoch then
  return { 'fenced' }
end
for _, slice in ipairs(group.slices and group.slices.all() or {}) do
  if slice.epoch > epoch and overlaps(slice, first_point, last_point) then
    return { 'fenced' }
  end
end
local totals = parse_held_totals(mirror)
local holds_any = totals.records + totals.lost > 0
if holds_any and not KEYS[3] then
  return { 'held' }
end
local held, shard = holds_any and open_held(KEYS[3], ARGV[3]), describe()

allow_writes()
if by_key and not group.slices then
  begin_slices(name, group, actual, shard)
end
local slices, own, deposes = group.slices, group, group.epoch < epoch
if slices then
  own = slices.get(first_point)
  deposes = not (own and own.last == last_point and own.epoch == epoch)
  own = deposes and carve(slices, first_point, last_point, epoch) or own
elseif shard.has_batches and actual.consumers > 0 then
  -- XREADGROUP counts a batch as one record.
  own.read = nil
end
local count = count_at(shard, own.position, own.read, COUNT_ENTRIES)
local missed = count and own.read and math.max(count - own.read, 0) or 0
if count or (own.read and own.read >= shard.added) then
  own.read = count
end

-- An operator or a redrive may have ended the claim, so that the owner learns of a held key. A late copy of an earlier
-- claim must not hide that.
local writes = {}
if by_key then
  own.claimed, own.claim = own.claimed or number > own.claim, math.max(own.claim, number)
else
  local highest = latest_claim(last_claim)
  own.claimed = (own.claimed and not deposes) or not holds_any or number > highest
  writes = { 'claim:' .. name, ARGV[4] .. ' ' .. digits(math.max(highest, number)) }
end
own.epoch = epoch
if slices then
  slices.put(own)
  slices.save()
else
  set_position(name, group.position, group.read)
end
call('HSET', guard, group_field, format_group(group), unpack(writes))

local orphans = false
if actual.pending > 0 then
  missed = missed + drop_trimmed_pending(shard, name)
  orphans = not group.slices and #pending_ids(name, '-', group.position, 1) > 0
end
if actual.consumers > 0 then
  drop_consumers(name, false)
end
if deposes then
  notify()
end

-- Whether `seen`, which the shard lacks, was trimmed or deleted before the group had committed it.
local function was_removed()
  local exact, overflow, overrun = describe(true), unpack(call('HMGET', guard, 'overflow', 'overrun'))
  if not before(exact.deleted, seen) then
    return true
  elseif exact.removed == 0 or before(exact.last, seen) or (exact.first and before(exact.first, seen)) then
    return false
  elseif overrun and not before(overrun, seen) then
    return true
  elseif missed > 0 then
    -- Only this call knows of `missed`, and its reply may be lost, so store what a repeat needs.
    call('HSET', guard, 'overrun', seen)
  end
  return missed > 0 or overflow == 'drop-oldest'
end

-- The number of the last loss that the leader announced. False if the group was created after it, or if an earlier
-- grant was already told.
local function announcement()
  local loss, version = unpack(words(announced))
  if not loss or tonumber(version) < group.incarnation then
    return false
  elseif words(told)[1] ~= loss then
    call('HSET', guard, 'told:' .. name, loss .. ' ' .. digits(epoch))
  elseif words(told)[2] ~= digits(epoch) then
    return false
  end
  return tonumber(loss)
end

local intact = seen == '' or not forked and (not before(own.position, seen) or holds(shard, seen))
local rolled_back = not intact and (forked or not was_removed())
if rolled_back then
  report_loss(seen, false)
  -- After a failover, only the leader knows whether the record can have been acknowledged. If so, it announces the
  -- loss.
  rolled_back = not was_failover(seen)
end
local acked = keep_acked(own, {})
if deposes and skipped then
  call('HDEL', guard, 'skipped:' .. name)
end
for _, id in ipairs(words(not deposes and not slices and skipped)) do
  acked[#acked + 1] = id
end

local ahead, hashes = {}, {}
for i, part in ipairs(own.ahead or {}) do
  ahead[i] = { string.format('%04x-%04x', part.first, part.last), part.id }
end
if held then
  hashes = held.hashes(math.floor(first_point / 256), math.floor(last_point / 256), nil, function(hash)
    local point = tonumber(string.sub(hash, 1, 4), 16)
    return first_point <= point and point <= last_point
  end)
  missed, held.lost = missed + held.lost, 0
  held.save()
end
return {
  'ok', own.position, own.read or false, orphans and 1 or 0, intact and 1 or 0, missed, acked,
  rolled_back and 1 or 0, announcement(), ahead, own.claim or 0, own.updates or 0, group.slices and own.passed or 0,
  held and held.now or 0, hashes, held and held.values('queue', hashes) or {}, outputs or '0',
  shard.first or false, shard.last,
}
