-- Appends a batch of replies to a caller's inbox.

return once(function(replies, count)
  add(count, replies)
end, true)
