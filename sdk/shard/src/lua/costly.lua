-- What an append needs only now and then. `scripts.rs` makes this file the end of the function `costly`.

-- A batch goes only whole, so up to one batch more than `limit` stays.
local function drop_oldest(limit)
  if unread() <= limit then
    return
  end
  local shard = call('HGET', guard, 'batches') and describe()
  if shard and shard.has_batches then
    remove_oldest(shard, function(_, left) return left >= limit end)
  else
    call('XTRIM', stream, 'MAXLEN', digits(limit))
  end
end

return { unread = unread, drop_oldest = drop_oldest, describe = describe }
