-- An operator gives a record up, whoever owns the shard.
--
-- The grant's epoch is above all, so nothing fences it. ARGV[9] is the last epoch of a vacant shard, or ''.

local denied, group = check_grant()
if denied then
  return { denied }
end
local actual = call('EXISTS', stream) == 1 and redis_groups()[name]
if not actual then
  return { 'no-guard' }
end
if not group.claimed then
  group.position, group.read = actual.position, actual.read
end
local answer = bury(group.position)
if not string.match(answer[2], '^%d') then
  return answer
end

if ARGV[9] ~= '' and group.epoch <= tonumber(ARGV[9]) then
  local settled = {}
  for _, acked in ipairs(words(call('HGET', guard, acked_field))) do
    settled[acked] = true
  end
  local shard, ceiling = describe(), copied + COUNT_BYTES
  for _ = 1, GLANCE_ENTRIES do
    local following = copied <= ceiling and id_after(shard, group.position)
    if not following or not settled[following] then
      break
    end
    group.position, group.read = following, group.read and group.read + 1
  end
  keep_acked(group.position, {})
elseif not before(group.position, id) then
  -- An orphan lies behind the position, so `acked` cannot tell its owner.
  local skipped = words(call('HGET', guard, 'skipped:' .. name))
  skipped[#skipped + 1] = id
  call('HSET', guard, 'skipped:' .. name, table.concat(skipped, ' ', math.max(#skipped - PAGE, 0) + 1))
end
void_claim(name, group)
return answer
