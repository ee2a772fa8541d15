-- An operator moves a record to the dead letters, whoever owns it.
--
-- The grant has the highest epoch, so nothing fences it. ARGV[9] is the last owner's epoch if the shard has no owner
-- now, or ''. With no owner to commit, this script moves the position itself.
--
-- If the group has slices or held keys, it matters which key the record has, and Lua cannot hash one. The first call
-- then answers 'packed', or 'key' with the key. The second has the hash in ARGV[10], and the held keys as KEYS[4]. In
-- place of a checksum, a plain entry has `=` and its key, or `-`.

local denied, group = load_group()
if denied then
  return { denied }
end
local slices, hash = group.slices, ARGV[10]
local is_vacant = ARGV[9] ~= '' and group.epoch <= tonumber(ARGV[9])

-- Whether the record is acknowledged in a part that is ahead, or was set aside.
local function is_passed(own)
  local point = tonumber(string.sub(hash, 1, 4), 16)
  for _, part in ipairs(own.ahead or {}) do
    if part.first <= point and point <= part.last and not before(part.id, id) then
      return true
    end
  end
  return not before(open_held(KEYS[4]).queue(hash).through, id)
end

-- Where `own` stands once it has passed the `settled` records that directly follow it.
local function pass_settled(own, settled)
  local shard, ceiling, position, read = describe(), bytes_read + COUNT_BYTES, own.position, own.read
  for _ = 1, LAG_COUNT_ENTRIES do
    local following = bytes_read <= ceiling and id_after(shard, position)
    if not following or not settled[following] then
      break
    end
    position, read = following, read and read + 1
  end
  return position, read
end

local own, answer = group, nil
if slices or parse_held_totals(call('HGET', guard, 'held:' .. ARGV[3])).records > 0 then
  local entry = entry_holding(id)
  if not entry then
    return { 'ok', before(group.position, id) and 'missing' or 'settled' }
  end
  local key = measure(entry[2])
  if batch_of(entry) and not is_unpacked(entry) then
    return { 'ok', 'packed', entry }
  elseif not batch_of(entry) and checksum ~= (key and '=' .. key or '-') then
    return { 'ok', 'key', key and 1 or 0, key or '' }
  end
  own = slices and slices.holding(hash) or group
  answer = is_passed(own) and { 'ok', 'settled' } or give_up(group, own, entry)
else
  answer = give_up(group, group)
end

-- The other slices have yet to pass over a record that its own has settled.
local is_stored = string.match(answer[2], '^%d')
if not is_stored and not (slices and is_vacant and answer[2] == 'settled') then
  return answer
end

allow_writes()
if is_vacant then
  local settled, parts = { [id] = true }, slices and slices.all() or { group }
  for _, part in ipairs(parts) do
    for _, acked in ipairs(words(call('HGET', guard, acked_field(part)))) do
      settled[acked] = true
    end
  end
  for _, part in ipairs(parts) do
    part.position, part.read = pass_settled(part, settled)
    keep_acked(part, {})
  end
elseif not before(own.position, id) then
  -- A pending entry lies behind the position, where `acked:` cannot list it, so its owner is told through `skipped:`.
  local skipped = words(call('HGET', guard, 'skipped:' .. name))
  skipped[#skipped + 1] = id
  call('HSET', guard, 'skipped:' .. name, table.concat(skipped, ' ', math.max(#skipped - PAGE, 0) + 1))
end
end_claims(name, group, slices and not is_vacant and hash)
return answer
