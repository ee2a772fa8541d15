-- Describes the stream without copying large entries into Lua again and again.
--
-- Redis returns an entry's id only together with its fields, and XINFO STREAM returns the first and the last entry
-- whole. So what was learned from large entries is cached in the guard: `summary` replaces XINFO STREAM, and each
-- `note:` field memoizes one other query. Other programs can change the stream without updating the cache, so every
-- use validates it.
--
-- A description counts records and names their ids. Only `entries` counts a packed batch as one.

local function to_map(list)
  local map = {}
  for i = 1, #list, 2 do
    map[list[i]] = list[i + 1]
  end
  return map
end

-- The bytes in the fields of some entries.
local function size_of(entries)
  local bytes = 0
  for _, entry in ipairs(entries) do
    for _, part in ipairs(entry[2]) do
      bytes = bytes + #part
    end
  end
  return bytes
end

-- The bytes of entries that this call has read.
local bytes_read = 0

local function read_range(command, from, to, count)
  local entries = call(command, stream, from, to, 'COUNT', count)
  bytes_read = bytes_read + size_of(entries)
  return entries
end

local function is_empty(from, to)
  return #read_range('XRANGE', from, to, 1) == 0
end

-- The records in the entries of a range, and the id of the last. Nil if there are more than about `most` entries or
-- `bytes`.
local function count_range(from, to, most, bytes)
  local count, walked, last, ceiling = 0, 0, nil, bytes_read + bytes
  while walked <= most and bytes_read <= ceiling do
    local entries = read_range('XRANGE', from, to, READ_STEP)
    for _, entry in ipairs(entries) do
      count, walked, last = count + records_in(entry), walked + 1, entry[1]
    end
    if #entries < READ_STEP or last == HIGHEST_ID then
      return count, last
    end
    from = '(' .. last
  end
  return nil
end

-- A cache is optional, so a write that Redis refuses is no failure.
local function cache(field, text)
  local layout = redis.pcall('HGET', guard, 'layout')
  if layout == '1' or layout == '2' then
    if not stores_records then
      redis.pcall('HDEL', guard, '')
    end
    redis.pcall('HSET', guard, field, text)
  end
end

-- The first batch from one end of the stream, its entry's id, and the plain entries passed. Past `most` entries it gives
-- up, and returns nil and the id that it has reached.
local function nearest_batch(command, from, to, most)
  local ceiling = bytes_read + COUNT_BYTES
  for passed = 0, most do
    local entry = read_range(command, from, to, 1)[1]
    local batch = entry and batch_of(entry)
    if not entry or (entry[1] == HIGHEST_ID and to == '+') then
      return nil
    elseif batch or passed == most or bytes_read > ceiling then
      return batch, entry[1], passed
    end
    from = '(' .. entry[1]
  end
end

-- The surplus of the batches that were removed from the head of the stream. If the first entry is a batch, it tells.
-- Otherwise the last trim has noted it, unless another program has trimmed since.
local function removed_surplus(shard)
  if shard.first_surplus then
    return shard.first_surplus
  end
  local noted = words(call('HGET', guard, 'batches-removed'))
  if noted[2] == shard.first then
    return tonumber(noted[1])
  end
  local batch = nearest_batch('XRANGE', '-', '+', COUNT_ENTRIES)
  local surplus = batch and batch.surplus_before or tonumber(noted[1] or '0')
  cache('batches-removed', digits(surplus) .. ' ' .. shard.first)
  return surplus
end

local function set_first(shard, entry)
  local batch = entry and batch_of(entry)
  shard.first = entry and first_id(entry[1], batch and batch.records or 1)
  shard.first_size, shard.first_surplus = size_of({ entry }), batch and batch.surplus_before
end

local function with_derived(shard)
  shard.has_batches = shard.first and shard.last_batch and not before(shard.last_batch, shard.first)
  shard.removed_surplus = shard.has_batches and removed_surplus(shard) or shard.surplus
  -- The bounds matter only if another program has forged a header.
  shard.length = math.min(shard.entries + math.max(shard.surplus - shard.removed_surplus, 0), shard.added)
  shard.removed = shard.added - shard.length
  shard.holes = shard.first and before(shard.first, shard.deleted)
  return shard
end

-- The last id and the two counts of the guard's size hint. See `size_hint.lua`.
local function parse_size_hint(text)
  return string.match(text or '', '^%S+ (%S+) %d+ (%d+) (%d+)$')
end

local function save_summary(shard, hint)
  local through, breaks, count = parse_size_hint(hint)
  cache('summary', table.concat({
    digits(shard.entries), digits(shard.added), shard.first, shard.first_size, shard.newest, shard.last,
    shard.deleted, through == shard.newest and breaks or '-', count or '0',
    digits(shard.surplus), shard.first_surplus and digits(shard.first_surplus) or '-',
  }, ' '))
end

-- The summary, brought up to date, or nil if an entry may have been removed since.
--
-- Entries are added only at the end. So none was removed if the stream has grown by as many as were added.
local function from_summary(summary, hint, surplus, last_batch)
  local old = words(summary)
  local shard = {
    entries = call('XLEN', stream), first = old[3], first_size = tonumber(old[4]), newest = old[5], last = old[6],
    deleted = old[7], surplus = surplus, last_batch = last_batch, first_surplus = tonumber(old[11] or ''),
  }
  local grown, through, breaks, count = shard.entries - old[1], parse_size_hint(hint)
  if grown < 0 or shard.newest == HIGHEST_ID or not is_empty('-', '(' .. shard.first) then
    return nil
  end
  local appended = breaks == old[8] and count - old[9] or 0
  if appended > 0 then
    shard.newest = through
  end
  -- Entries from other programs have to be read to be counted. That is worth it only if they are smaller than the
  -- first entry, which XINFO STREAM would copy.
  local others = grown - appended
  if others < 0 or others * ENTRY_BYTES > shard.first_size then
    return nil
  end
  local counted, newest = count_range('(' .. shard.newest, '+', others, shard.first_size)
  if counted ~= others then
    return nil
  end
  shard.added, shard.newest = old[2] + grown + surplus - (old[10] or 0), newest or shard.newest
  if grown > 0 then
    shard.last = shard.newest
  end
  if others > 0 then
    save_summary(shard, hint)
  end
  shard.is_cached = true
  return with_derived(shard)
end

-- The stream's counts and its first and last ids. `exact` bypasses the summary, which misses an entry that another
-- program added and deleted again.
local function describe(exact)
  local cached = redis.pcall('HMGET', guard, 'summary', 'run', 'batches')
  local summary, hint = cached[1] ~= '' and cached[1], cached[2]
  local surplus, last_batch = string.match(cached[3] or '', '^(%d+) (%S+)')
  surplus = tonumber(surplus or '0')
  local shard = summary and not exact and from_summary(summary, hint, surplus, last_batch)
  if shard then
    return shard
  end
  local info = to_map(call('XINFO', 'STREAM', stream))
  local first, newest = info['first-entry'] or nil, info['last-entry'] or nil
  shard = {
    entries = info['length'],
    added = info['entries-added'],
    last = info['last-generated-id'],
    newest = newest and newest[1],
    deleted = info['max-deleted-entry-id'],
    surplus = surplus,
    last_batch = last_batch,
  }
  set_first(shard, first)
  if math.max(shard.first_size, size_of({ newest })) > LARGE_BYTES then
    save_summary(shard, hint)
    shard.is_cached = true
  elseif summary then
    cache('summary', '')
  end
  return with_derived(shard)
end

-- Keeps the summary true after this call has trimmed `removed` plain entries.
local function update_summary(shard, removed)
  local first = removed > 0 and shard.is_cached and read_range('XRANGE', '-', '+', 1)[1]
  if first then
    shard.entries = shard.entries - removed
    set_first(shard, first)
    save_summary(shard, call('HGET', guard, 'run'))
  end
end

-- A memo is valid while this stays the same.
local function memo_stamp(shard)
  return digits(shard.removed) .. '/' .. (shard.first or '')
end

local answers = {}

-- Returns the text that `find` returns, and memoizes it in the guard if finding it read many bytes. So the answer to
-- `question` must not change until an entry is removed.
local function memoized(shard, question, find)
  if not answers[question] then
    local field, stamp, bytes_before = 'note:' .. question, memo_stamp(shard), bytes_read
    local memo = redis.pcall('HGET', guard, field)
    local stored_stamp, answer = string.match(type(memo) == 'string' and memo or '', '^(%S+) (.*) %d+$')
    if stored_stamp ~= stamp then
      answer = find()
      if bytes_read - bytes_before > LARGE_BYTES then
        cache(field, stamp .. ' ' .. answer .. ' ' .. digits(now_ms()))
      end
    end
    answers[question] = answer
  end
  return answers[question]
end

-- The id and the size of the first entry in a range, its number of records, and if it is a batch, the count at its id.
-- Nil if there is none. It is memoized, so use it only where a new entry cannot become the first.
local function peek(shard, command, from, to)
  local id, size, records, added = string.match(memoized(shard, command .. ' ' .. from .. ' ' .. to, function()
    local entry = read_range(command, from, to, 1)[1]
    local batch = entry and batch_of(entry)
    return entry and string.format('%s %d %d %s', entry[1], size_of({ entry }), batch and batch.records or 1,
      batch and digits(batch.added) or '-') or ''
  end), '^(%S+) (%d+) (%d+) (%S+)$')
  return id, size, tonumber(records), tonumber(added)
end

-- The id of the first record after `position`, or nil.
local function id_after(shard, position)
  if not shard.newest or not before(position, shard.newest) then
    return nil
  elseif before(position, shard.first) then
    return shard.first
  end
  local id, _, records = peek(shard, 'XRANGE', '(' .. position, '+')
  return id and first_id(id, records_after(position, id, records))
end

local function holds(shard, id)
  if id == shard.first or id == shard.newest then
    return true
  end
  local found, _, records = peek(shard, 'XRANGE', id, shard.has_batches and (split_id(id)) or id)
  return found ~= nil and not before(id, first_id(found, records))
end
