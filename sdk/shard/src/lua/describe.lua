-- Describes the stream without copying large entries into Lua again and again.
--
-- Redis returns an entry's id only together with its fields, and XINFO STREAM returns the first and the last entry
-- whole. So what was learned from large entries is cached in the guard: `summary` replaces XINFO STREAM, and each
-- `note:` field memoizes one other query. Other programs can change the stream without updating the cache, so every
-- use validates it.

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

-- The number of entries in a range and the id of the last, or nil if there are more than about `most` or `bytes`.
local function count_range(from, to, most, bytes)
  local count, last, ceiling = 0, nil, bytes_read + bytes
  while count <= most and bytes_read <= ceiling do
    local entries = read_range('XRANGE', from, to, READ_STEP)
    count, last = count + #entries, #entries > 0 and entries[#entries][1] or last
    if #entries < READ_STEP or last == HIGHEST_ID then
      return count, last
    end
    from = '(' .. last
  end
  return nil
end

-- A cache is optional, so a write that Redis refuses is no failure.
local function cache(field, text)
  if redis.pcall('HGET', guard, 'layout') == LAYOUT then
    if not stores_records then
      redis.pcall('HDEL', guard, '')
    end
    redis.pcall('HSET', guard, field, text)
  end
end

local function with_derived(shard)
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
    digits(shard.length), digits(shard.added), shard.first, shard.first_size, shard.newest, shard.last,
    shard.deleted, through == shard.newest and breaks or '-', count or '0',
  }, ' '))
end

-- The summary, brought up to date, or nil if an entry may have been removed since.
--
-- Entries are added only at the end. So none was removed if the stream has grown by as many as were added.
local function from_summary(summary, hint)
  local old = words(summary)
  local shard = {
    length = call('XLEN', stream), first = old[3], first_size = tonumber(old[4]), newest = old[5], last = old[6],
    deleted = old[7],
  }
  local grown, through, breaks, count = shard.length - old[1], parse_size_hint(hint)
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
  shard.added, shard.newest = old[2] + grown, newest or shard.newest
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
  local cached = redis.pcall('HMGET', guard, 'summary', 'run')
  local summary, hint = cached[1] ~= '' and cached[1], cached[2]
  local shard = summary and not exact and from_summary(summary, hint)
  if shard then
    return shard
  end
  local info = to_map(call('XINFO', 'STREAM', stream))
  local first, newest = info['first-entry'] or nil, info['last-entry'] or nil
  shard = {
    length = info['length'],
    added = info['entries-added'],
    last = info['last-generated-id'],
    first = first and first[1],
    first_size = size_of({ first }),
    newest = newest and newest[1],
    deleted = info['max-deleted-entry-id'],
  }
  if math.max(shard.first_size, size_of({ newest })) > LARGE_BYTES then
    save_summary(shard, hint)
    shard.is_cached = true
  elseif summary then
    cache('summary', '')
  end
  return with_derived(shard)
end

-- Keeps the summary true after this call has trimmed `removed` entries.
local function update_summary(shard, removed)
  local first = removed > 0 and shard.is_cached and read_range('XRANGE', '-', '+', 1)[1]
  if first then
    shard.length, shard.first, shard.first_size = shard.length - removed, first[1], size_of({ first })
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

-- The id and the size of the first entry in a range, or nil. It is memoized, so use it only where a new entry cannot
-- become the first.
local function peek(shard, command, from, to)
  return string.match(memoized(shard, command .. ' ' .. from .. ' ' .. to, function()
    local entries = read_range(command, from, to, 1)
    return entries[1] and entries[1][1] .. ' ' .. size_of(entries) or ''
  end), '^(%S+) (%d+)$')
end

-- The id of the first entry after `position`, or nil.
local function id_after(shard, position)
  if not shard.newest or not before(position, shard.newest) then
    return nil
  end
  return before(position, shard.first) and shard.first or (peek(shard, 'XRANGE', '(' .. position, '+'))
end

local function holds(shard, id)
  return id == shard.first or id == shard.newest or peek(shard, 'XRANGE', id, id) ~= nil
end
