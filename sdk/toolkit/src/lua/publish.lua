-- Appends each operation as it is.

return once(function(operations, count)
  add(count, operations)
end)
