-- Reads entries that XREADGROUP readers left pending, and acknowledges those that no longer exist.
--
-- ARGV: the grant, then its generation, after, through, count.
-- Returns 'more' if it has only found deleted entries so far, since an empty list would mean that none is left.

local from, through, wanted = '(' .. ARGV[6], ARGV[7], tonumber(ARGV[8])
local denied, _, state = check_claim()
if denied then
  return { denied }
end

local entries, deleted, bytes = {}, {}, 0
while #entries < wanted and bytes <= FETCH_BYTES and #deleted < PENDING_SCAN do
  local ids = pending_ids(name, from, through, math.min(wanted - #entries, PAGE))
  if #ids == 0 then
    break
  end
  for _, id in ipairs(ids) do
    local entry = entry_at(id)
    table.insert(entry and entries or deleted, entry or id)
    bytes = bytes + size_of({ entry })
    if bytes > FETCH_BYTES then
      break
    end
  end
  from = '(' .. ids[#ids]
end

if #deleted > 0 then
  acknowledge(name, deleted)
  drop_consumers(name, false)
end
if #deleted >= PENDING_SCAN then
  return { 'more' }
end
return { 'ok', state.generation, call('HGET', guard, 'cut:' .. ARGV[5]), entries }
