-- A slice's owner moves a record to the dead letters. `give_up.lua` has the arguments.

local denied, group = check_claim()
if denied then
  return { denied }
end
return give_up(group, group.own)
