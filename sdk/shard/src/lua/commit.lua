-- Moves a group's position forward for the grant that holds the claim.
--
-- ARGV: the grant, then through, the reader's count or '', and for a release the ids acknowledged ahead.
-- Returns 'more' while pending entries up to `through` are left.

local through, counted, release = ARGV[5], tonumber(ARGV[6]), ARGV[7]
local denied, group = check_claim()
if denied then
  return { denied }
end

-- False if Redis was rolled back behind `through`. Committing it could skip entries added since.
local function ever_held(shard)
  if through == shard.newest or through == shard.first then
    return true
  elseif before(shard.last, through) then
    return false
  elseif not shard.first or before(through, shard.first) then
    return shard.removed > 0
  end
  return not before(shard.deleted, through) or entry_holding(through, shard.has_batches) ~= nil
end

-- The true count at `through`, in the cases where the reader's may be wrong and counting is cheap. Below the first
-- entry the reader's is kept, as it may hold entries that were trimmed after it read them.
local function recount(shard)
  if through == shard.last or through == shard.newest then
    return shard.added
  elseif not shard.first or before(through, shard.first) then
    return nil
  elseif before(group.position, shard.first) and (group.read or 0) < shard.removed then
    return count_from_head(shard, through, COUNT_ENTRIES)
  elseif before(group.position, shard.deleted) or (counted and counted >= shard.added) then
    return count_from_tail(shard, through, LAG_COUNT_ENTRIES)
  end
  return nil
end

local shard = before(group.position, through) and describe()
if shard and shard.is_cached and before(shard.last, through) then
  shard = describe(true)
end
if shard and not ever_held(shard) then
  return { 'unclaimed' }
end

allow_writes()
local ahead = release and words(release)
if group.has_pending then
  local ids = pending_ids(name, '-', through, PENDING_SCAN)
  acknowledge(name, ids)
  if #ids == PENDING_SCAN then
    return { 'more' }
  end
  acknowledge_ahead(name, ahead or {})
  drop_consumers(name, false)
end

if shard then
  -- Before the tail, a count of `added` or more would show a false lag of 0, so it is stored as unknown.
  group.read = recount(shard) or (counted and counted < shard.added and counted) or nil
  group.position = through
  set_position(name, through, group.read)
  call('HSET', guard, group_field, format_group(group))
end
if ahead then
  keep_acked(group.position, ahead)
end

-- Worked out from what is stored, so that the repeat of a commit whose reply was lost reports it too.
local missed = through == group.position and counted and group.read and math.max(group.read - counted, 0)
return { 'ok', group.read or false, missed or 0 }
