-- Says whether the shard has lost anything since a watermark, and announces a loss to its groups.
--
-- ARGV: incarnation, the watermark's added, reports, newest and arrivals, and 1 to ignore readers' reports that a
-- failover explains.
-- Returns the next watermark, the evidence of a loss, and the age of the record that clients missed.

local added, known_reports, newest = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local state, lost, announced, arrivals = read_guard('lost', 'announced', 'arrivals')
if not is_live_shard(state, tonumber(ARGV[1])) then
  return { 'missing' }
end

-- New entries can make up for lost ones, so the count alone proves nothing.
local function is_behind(shard)
  if shard.added < added or before(shard.last, newest) then
    return true
  elseif not shard.first or before(newest, shard.first) then
    return shard.removed < added
  end
  return before(shard.deleted, newest) and not holds(shard, newest)
end

local shard = describe()
if shard.is_cached and is_behind(shard) then
  shard = describe(true)
end
local reports, by_producer, missed = parse_reports(lost)
if reports < known_reports then
  known_reports = 0
end
arrivals = tonumber(arrivals or '0')
local evidence = ((arrivals < tonumber(ARGV[5]) or is_behind(shard)) and 'watermark')
  or (by_producer > known_reports and 'producer')
  or (reports > known_reports and (ARGV[6] ~= '1' or was_failover(missed) == false) and 'reader')

-- `announced` has the number of announcements, the guard's version at the last, and the highest id that they cover.
local number, _, covered = string.match(announced or '0 0 0-0', '^(%d+) (%d+) (%S+)$')
if evidence == 'watermark' or (evidence and before(covered, missed)) then
  allow_writes()
  call('HSET', guard, 'announced',
    string.format('%d %.0f %s', number + 1, state.version, before(missed, newest) and newest or missed))
  for _, name in ipairs(words(call('HGET', guard, 'groups'))) do
    local text, index = unpack(call('HMGET', guard, 'group:' .. name, 'slices:' .. name))
    local group = parse_group(text)
    if group and index then
      open_slices(name, group, index)
    end
    if group and (group.claimed or group.slices) and pending_count(name) then
      end_claims(name, group)
    end
  end
end

local age = math.max(now_ms() - tonumber(string.match(missed, '^%d+')), 0)
return { 'ok', shard.added, reports, shard.newest or '0-0', arrivals, evidence or false, age }
