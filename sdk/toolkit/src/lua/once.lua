-- Runs a writer's batch once, however often it is sent.
--
-- A writer has one batch in flight, and numbers them upwards. Its field in the meta hash holds the last
-- number, the time, and the reply.

-- A writer last seen before this time counts as idle. The cutoff follows the clock in two steps of half of
-- WRITER_MEMORY_US, so one jump of the clock cannot expire a writer that is still repeating a batch.
local function idle_cutoff()
  local cutoff, reading = string.match(redis.call('HGET', META, 'expiry') or '0 0', '^(%d+) (%d+)$')
  local step = WRITER_MEMORY_US / 2
  cutoff, reading = tonumber(cutoff), tonumber(reading)
  if NOW_US < reading or NOW_US > reading + step then
    cutoff = NOW_US < reading and 0 or math.max(reading - step, 0)
    redis.call('HSET', META, 'expiry', int(cutoff) .. ' ' .. int(NOW_US))
  end
  return cutoff
end

-- Each new writer samples a few others, so idle ones stay a small share of all.
local function forget_idle_writers()
  local sample = redis.call('HRANDFIELD', META, 8, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local used = string.sub(sample[i], 1, 2) == 'w:' and string.match(sample[i + 1], '^%d+ (%d+)')
    if used and NOW_US - used > WRITER_MEMORY_US and tonumber(used) < idle_cutoff() then
      redis.call('HDEL', META, sample[i])
    end
  end
end

-- `apply` gets the packed operations and their count. It calls `add`, and may return a result for each. If it
-- `only_appends`, then only the first entry of each second renews the log's life.
local function once(apply, only_appends)
  local field, receipt = 'w:' .. WRITER, meta[6]
  if receipt then
    local counter = string.match(receipt, '^%d+')
    if counter == COUNTER then
      -- This gives `WAIT` something to wait for. The deletion comes first, since full memory allows it.
      redis.call('HDEL', META, field)
      redis.call('HSET', META, field, receipt)
      return (string.match(receipt, '^%d+ %d+ (.*)'))
    elseif counter + 0 > COUNTER + 0 then
      -- The writer gave this batch up and has gone on.
      return ''
    end
  end
  begin()
  local is_renewed = only_appends and string.sub(log.stamp, 1, -7) == time[1]
  local results = apply(ARGV[7], ARGV[6] + 0)
  local reply = position() .. '\n' .. (results and pack(results) or '')
  redis.call('HSET', META, 'head', head(), field, COUNTER .. ' ' .. NOW_US_TEXT .. ' ' .. reply)
  if not receipt then
    forget_idle_writers()
  end
  if not is_renewed then
    renew()
  end
  return reply
end
