-- The guard's fields whose names begin with one of these. A guard can hold outputs, so its values are never all read.
local function fields_with(...)
  local found, prefixes = {}, { ... }
  for _, field in ipairs(call('HKEYS', guard)) do
    for _, prefix in ipairs(prefixes) do
      found[#found + 1] = string.sub(field, 1, #prefix) == prefix and field or nil
    end
  end
  return found
end

