-- The owner gives a record up.

local denied, group = check_claim()
if denied then
  return { denied }
end
return bury(group.position)
