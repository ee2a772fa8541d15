-- Adds the events from version `from` to `to`, in either direction, to `list`, and returns the bytes that are left
-- of `room`. Without `whole`, it stops soon after there are none.
local function read_events(aggregate, from, to, list, room, whole)
  local step = to < from and -1 or 1
  for page = from, to, step * READ_STEP do
    if room <= 0 and not whole then
      break
    end
    local versions = {}
    for version = page, page + step * math.min(READ_STEP - 1, math.abs(to - page)), step do
      versions[#versions + 1] = format('%d', version)
    end
    for _, event in ipairs(call('HMGET', aggregate, unpack(versions))) do
      list[#list + 1], room = event or '', room - (event and #event or 0)
    end
  end
  return room
end
