-- Reads the events of whole commits, until they fill a page.
--
-- KEYS: each commit's aggregate. ARGV, for each: its first and its last version.

local commits, room = {}, PAGE_BYTES
for i, aggregate in ipairs(KEYS) do
  commits[i] = {}
  room = read_events(aggregate, tonumber(ARGV[2 * i]), tonumber(ARGV[2 * i + 1]), commits[i], room, true)
  if room <= 0 then
    break
  end
end
return commits
