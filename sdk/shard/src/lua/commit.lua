-- Moves a slice's position forward for the grant that holds its claim.
--
-- ARGV: the grant, then through, the reader's count or '', its `claim updates passed`, and for a release the ids
-- acknowledged ahead or else '-'. In a stage, `outputs.lua` comes before this file, and its ARGV follow.
-- Without those, it returns 'more' while pending entries up to the group's position are left.

local through, counted, release = ARGV[5], tonumber(ARGV[6]), ARGV[8] ~= '-' and ARGV[8]
local denied, group = check_claim()
if denied then
  return { denied }
end
local own, slices, passed = group.own, group.slices, nil
if slices then
  local claim, updates
  claim, updates, passed = string.match(ARGV[7], '^(%d+) (%d+) (%d+)$')
  -- With fewer updates, a rollback has taken records that the reader believes to be held.
  if by_key and (not ARGV[9] and own.claim ~= tonumber(claim) or own.updates < tonumber(updates)) then
    return { 'unclaimed' }
  end
end

-- Whether an entry holds `through`. Finding it copies it, so the ids of a large batch are kept for the next commits in it.
local function has_entry(shard)
  local field, stamp = 'note:commit ' .. name .. ' ' .. first_point, memo_stamp(shard)
  local memo = words(shard.has_batches and call('HGET', guard, field))
  if memo[1] == stamp and not before(through, memo[2]) and not before(memo[3], through) then
    return true
  end
  local entry = entry_holding(through)
  if entry and entry[1] ~= through and size_of({ entry }) > LARGE_BYTES then
    cache(field, table.concat({ stamp, through, entry[1], digits(now_ms()) }, ' '))
  end
  return entry ~= nil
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
  return not before(shard.deleted, through) or has_entry(shard)
end

-- The true count at `through`, in the cases where the reader's may be wrong and counting is cheap. Below the first
-- entry the reader's is kept, as it may hold entries that were trimmed after it read them.
local function recount(shard)
  if through == shard.last or through == shard.newest then
    return shard.added
  elseif not shard.first or before(through, shard.first) then
    return nil
  elseif before(own.position, shard.first) and (own.read or 0) < shard.removed then
    return count_from_head(shard, through, COUNT_ENTRIES)
  elseif before(own.position, shard.deleted) or (counted and counted >= shard.added) then
    return count_from_tail(shard, through, LAG_COUNT_ENTRIES)
  end
  return nil
end

local shard = before(own.position, through) and describe()
if shard and shard.is_cached and before(shard.last, through) then
  shard = describe(true)
end
local outputs = ARGV[9] and open_outputs(group, 9, shard and through or own.position)
if (shard and not ever_held(shard)) or (ARGV[9] and not outputs) then
  return { 'unclaimed' }
end

allow_writes()
-- Before the tail, a count of `added` or more would show a false lag of 0, so it is stored as unknown.
local read = shard and (recount(shard) or (counted and counted < shard.added and counted)) or nil
if shard and slices then
  slices.advance(own, through, read, tonumber(passed))
elseif outputs and by_key then
  slices.put(own)
end

local ahead = release and words(release)
if group.has_pending then
  repeat
    local ids = pending_ids(name, '-', slices and group.position or through, PENDING_SCAN)
    acknowledge(name, ids)
    if #ids == PENDING_SCAN and not outputs then
      return { 'more' }
    end
  until #ids < PENDING_SCAN
  acknowledge_ahead(name, outputs and outputs.acked or {})
  acknowledge_ahead(name, ahead or {})
  drop_consumers(name, false)
  if slices then
    -- A deposed XREADGROUP reader may have moved it.
    set_position(name, group.position, group.read)
  end
end

if shard and not slices then
  group.position, group.read = through, read
  set_position(name, through, read)
  call('HSET', guard, group_field, format_group(group))
end
if outputs then
  outputs.save()
end
if ahead then
  keep_acked(own, ahead)
end

-- Worked out from what is stored, so that the repeat of a commit whose reply was lost reports it too.
local missed = through == own.position and counted and own.read and math.max(own.read - counted, 0)
return { 'ok', own.read or false, missed or 0, outputs and outputs.outboxed }
