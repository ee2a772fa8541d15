-- Adds the events from version `from` to `to`, in either direction, to `events`, and returns the bytes that are left
-- of `room`. Without `whole`, it stops soon after there are none. The first `listed` events are in `list`, and are
-- added as its two elements.
local function read_events(aggregate, list, listed, from, to, events, room, whole)
  local step = to < from and -1 or 1
  while (to - from) * step >= 0 and (room > 0 or whole) do
    local last = from + step * math.min(READ_STEP - 1, (to - from) * step)
    if from <= listed then
      last = math.min(last, listed)
      local low = math.min(from, last)
      local parts = call('LRANGE', list, format('%d', 2 * low - 2), format('%d', 2 * math.max(from, last) - 1))
      for at = 2 * (from - low) + 1, 2 * (last - low) + 1, 2 * step do
        local n = #events
        events[n + 1], events[n + 2], room = parts[at], parts[at + 1], room - #parts[at] - #parts[at + 1]
      end
    else
      last = math.max(last, listed + 1)
      local versions = {}
      for version = from, last, step do
        versions[#versions + 1] = format('%d', version)
      end
      for _, event in ipairs(call('HMGET', aggregate, unpack(versions))) do
        events[#events + 1], room = event or '', room - (event and #event or 0)
      end
    end
    from = last + step
  end
  return room
end
