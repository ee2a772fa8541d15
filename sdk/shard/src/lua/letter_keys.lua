-- Lists a group among those that have keys beside the shard, so that these are purged once the group is gone.
local function list_letter_keys(group_incarnation)
  local totals, listed = unpack(call('HMGET', guard, 'letters:' .. group_incarnation, 'letter-keys'))
  if not totals then
    call('HSET', guard, 'letters:' .. group_incarnation, '0 0',
      'letter-keys', (listed or '') .. group_incarnation .. ' ')
  end
end

