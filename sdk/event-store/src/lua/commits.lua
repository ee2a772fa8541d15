-- Reads the events of whole commits, until they fill a page.
--
-- KEYS, for each: its aggregate's hash, and then for all or none its list. ARGV, for each: its first and its last
-- version.

local count, commits, room = (#ARGV - 1) / 2, {}, PAGE_BYTES
local has_lists = #KEYS > count
for i = 1, count do
  local aggregate, list = KEYS[has_lists and 2 * i - 1 or i], has_lists and KEYS[2 * i]
  local from, to = tonumber(ARGV[2 * i]), tonumber(ARGV[2 * i + 1])
  commits[i] = {}
  room = read_events(aggregate, list, count_listed(list), from, to, commits[i], room, true)
  if room <= 0 then
    break
  end
end
return commits
