-- An operator moves a record to the dead letters, whoever owns the shard.
--
-- The grant has the highest epoch, so nothing fences it. ARGV[9] is the last owner's epoch if the shard has no owner
-- now, or ''. With no owner to commit, this script moves the position itself.

local denied, group = load_group()
if denied then
  return { denied }
end
local answer = give_up(group.position)
if not string.match(answer[2], '^%d') then
  return answer
end

if ARGV[9] ~= '' and group.epoch <= tonumber(ARGV[9]) then
  local settled = {}
  for _, acked in ipairs(words(call('HGET', guard, acked_field))) do
    settled[acked] = true
  end
  local shard, ceiling = describe(), bytes_read + COUNT_BYTES
  for _ = 1, LAG_COUNT_ENTRIES do
    local following = bytes_read <= ceiling and id_after(shard, group.position)
    if not following or not settled[following] then
      break
    end
    group.position, group.read = following, group.read and group.read + 1
  end
  keep_acked(group.position, {})
elseif not before(group.position, id) then
  -- A pending entry lies behind the position, where `acked:` cannot list it, so its owner is told through `skipped:`.
  local skipped = words(call('HGET', guard, 'skipped:' .. name))
  skipped[#skipped + 1] = id
  call('HSET', guard, 'skipped:' .. name, table.concat(skipped, ' ', math.max(#skipped - PAGE, 0) + 1))
end
reset_claim(name, group)
return answer
