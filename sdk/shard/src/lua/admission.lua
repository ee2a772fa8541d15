-- The guard's rules for every script that appends to a shard: a producer's batch, and a relay's.
--
-- ARGV begins: incarnation, generation. A script calls `check_guard` first, then the other checks, each of which
-- returns a refusal or nothing. Then it adds its entries and calls `finish_append`. Deduplication is its own job.

stores_records = true

local state, max_len, overflow, size_hint, batches, batches_removed, secret, opens, length
-- A script sets this if it has seen that no other program's entry follows those of the size hint.
local follows_hint

-- Also returns the value of the guard's `field`, if one is named, which saves the caller a command.
local function check_guard(field)
  local value
  state, max_len, overflow, size_hint, batches, batches_removed, secret, value =
    read_guard('max-len', 'overflow', 'run', 'batches', 'batches-removed', 'secret', field or '')
  return check_incarnation(state, tonumber(ARGV[1])), value
end

-- An XADD would create a stream that Redis has lost, and hide the loss. Only the leader rebuilds a shard.
local function check_stream()
  return call('EXISTS', stream) == 0 and 'no-guard'
end

local function check_gate()
  local generation = tonumber(ARGV[2])
  -- A generation is published only once every shard is sealed, so a writer that names the next one may open it.
  opens = state.gate == 'sealed' and generation == state.generation + 1
  if not state.live or generation < state.generation then
    return 'stale-generation'
  elseif generation == state.generation and state.gate == 'sealed' then
    return 'sealed'
  elseif not opens and (generation > state.generation or state.gate ~= 'open') then
    return 'not-open'
  end
end

-- The most records that the shard can hold is cheap to tell, and rules out most calls of `unread`. A caller that has
-- the number of entries already passes it in.
local function check_capacity(entries)
  local limit = overflow == 'push-back' and tonumber(max_len)
  length = entries or call('XLEN', stream)
  if batches then
    length = length + string.match(batches, '^%d+') - string.match(batches_removed or '0', '^%d+')
  end
  return limit and length >= limit and costly().unread() >= limit and 'full'
end

local function open_gate()
  allow_writes()
  call('HSET', guard, 'generation', ARGV[2], 'gate', 'open')
  notify()
end

-- Follows the XADDs of `records` with ids from `first` through `last`, in `entries` of which the largest has `largest`
-- bytes. The remaining arguments are guard fields and values in which the caller records what it has stored.
-- Returns the answer. The last ARGV is `notified`, which `sequence.lua` describes.
local function finish_append(first, last, records, entries, largest, ...)
  local notified, answer, sealed_batch = ARGV[#ARGV], first, nil
  if secret and string.sub(notified, 1, 8) == string.sub(secret, 1, 8) then
    sealed_batch = notified
  elseif notified ~= '' then
    if not secret and string.sub(notified, 1, 1) == '?' then
      secret = string.sub(notified, 2)
      call('HSET', guard, 'secret', secret)
    end
    answer = first .. ' ' .. (secret or '')
  end
  local hint, previous = extend_size_hint(size_hint, first, last, entries, largest, follows_hint)
  call('HSET', guard, 'run', hint, ...)
  if overflow == 'drop-oldest' and length + records > tonumber(max_len) then
    costly().drop_oldest(tonumber(max_len))
  end
  if opens then
    open_gate()
  elseif sealed_batch and previous and overflow == 'push-back' then
    -- A reader confirms these records by reading them later, when drop-oldest might have removed them.
    local message = ARGV[1] .. ' ' .. ARGV[2] .. ' ' .. previous .. ' ' .. first .. ' ' .. records .. ' ' .. sealed_batch
    -- The producer could not seal the ids, so they are signed. `secret.rs` says why in this way.
    notify(redis.sha1hex(secret .. message .. secret) .. ' ' .. message)
  else
    notify()
  end
  return answer
end

