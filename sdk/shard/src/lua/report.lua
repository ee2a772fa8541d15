-- The guard's `lost`: how many reports clients have left, the number of the last one from a producer, and the
-- highest id that any of them missed.

local function parse_reports(text)
  local count, by_producer, id = string.match(text or '0 0 0-0', '^(%d+) (%d+) (%S+)$')
  return tonumber(count), tonumber(by_producer), id
end

local function report_loss(id, is_producer)
  local count, by_producer, highest = parse_reports(call('HGET', guard, 'lost'))
  allow_writes()
  call('HSET', guard, 'lost', string.format('%d %d %s',
    count + 1, is_producer and count + 1 or by_producer, before(highest, id) and id or highest))
end
