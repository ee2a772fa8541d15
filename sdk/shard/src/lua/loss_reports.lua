-- Clients' reports of lost records. The guard's `lost` holds the number of reports, the number of the last one from a
-- producer, and the highest id that any of them missed.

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
