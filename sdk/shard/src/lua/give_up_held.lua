-- Makes dead letters of held records. KEYS[4] is the hash of the held keys.

-- Gives up those of a queue's `front` that have `is_removed` set, until the letters are full. Returns the letters, and
-- whether a record stayed. `own` is the key's slice or group.
local function give_up_held(held, queue, front, own, is_operator)
  local key = queue.hash ~= NO_KEY and held.values('preview', { queue.hash })[1]
  local stored, unread, is_full = {}, {}, false
  for _, record in ipairs(front) do
    if record.is_removed then
      local id = string.match(record.id, '/(%S+)')
      local letter = not is_full and store_letter(id, record.size, key, held.body(record))
      record.is_removed, is_full, stored[#stored + 1] = letter, not letter, letter or nil
      unread[#unread + 1] = letter and record.is_own and id or nil
    end
  end
  if #stored > 0 then
    held.remove(queue, front)
    -- The owner's claim has fenced every move, but a late step of one may follow an operator.
    held.put(queue, is_operator)
    held.save()
    -- The queue may end before the position has passed these, and they must not come again then.
    keep_acked(own, unread)
  end
  return stored, is_full
end

