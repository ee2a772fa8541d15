-- Parses the field of a named producer or an outbox: its format, its floor as `number token`, the revision of its route,
-- and then the words that `rest` matches.
local function parse_source(field, text, rest)
  local source = { string.match(text, '^1 (%d+ %x+) (%d+) ' .. rest .. '$') }
  if source[1] then
    return unpack(source)
  elseif (tonumber(string.match(text, '^%d+ ') or '') or 0) > 1 then
    error({ err = 'LAYOUT the field ' .. field .. ' of the guard was written by a newer release; upgrade this program' })
  end
  error({ err = 'DAMAGED the field ' .. field .. ' of the guard cannot be read' })
end

