-- Makes a group's owners claim again, which is how they learn of a change that they did not make. With a key's `hash`,
-- that is only its owner.
local function end_claims(name, group, hash)
  local slices = group.slices
  if slices then
    for _, slice in ipairs(hash and { slices.holding(hash) } or slices.all()) do
      slice.claimed = false
      slices.put(slice)
    end
    slices.save()
  else
    group.claimed = false
    set_position(name, group.position, group.read)
    call('HSET', guard, 'group:' .. name, format_group(group))
  end
  notify()
end

