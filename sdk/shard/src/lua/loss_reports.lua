-- Clients' reports of lost records. The guard's `lost` holds the number of the last report, that of the last one from a
-- producer, and the highest id that any of them missed.

local function parse_reports(text)
  local number, by_producer, id = string.match(text or '0 0 0-0', '^(%d+) (%d+) (%S+)$')
  return tonumber(number), tonumber(by_producer), id
end

-- Redis can lose reports too. A mere count would then reach a number that the leader already knows, so the number also
-- rises with the id.
local function report_loss(id, is_producer)
  local last, by_producer, highest = parse_reports(call('HGET', guard, 'lost'))
  local ms, sequence = string.match(id, '^(%d+)%-(%d+)$')
  local number = math.max(last + 1, math.min(tonumber(ms) + tonumber(sequence), 2 ^ 50))
  allow_writes()
  call('HSET', guard, 'lost', string.format('%.0f %.0f %s',
    number, is_producer and number or by_producer, before(highest, id) and id or highest))
end

-- Whether a failover may have discarded the record `id`: this server was promoted, and has been running since before
-- that record. Nil if Redis does not say. It matters because a failover also discards records that were never
-- acknowledged, which is no loss.
local function was_failover(id)
  local server, replication = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'replication')
  local uptime = type(server) == 'string' and string.match(server, 'uptime_in_seconds:(%d+)')
  local former = type(replication) == 'string' and string.match(replication, 'master_replid2:(%x+)')
  if not uptime or not former then
    return nil
  end
  -- The uptime can be up to a second too high.
  local started = now_ms() - (uptime - 1) * 1000
  return string.find(former, '[^0]') ~= nil and started < tonumber(string.match(id, '^%d+'))
end
