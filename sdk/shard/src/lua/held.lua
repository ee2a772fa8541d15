-- A group's held keys: one hash beside the shard, with a queue of records for each key. The layout's page lists its
-- fields.
--
-- A record's body has a field to itself, so only code that returns or moves a record copies it. Writes may go past
-- maxmemory, as those of dead letters do: they are bounded, and they let the shard be trimmed.

local NO_KEY = '0000000000000000'

-- Opens the hash `key`. A script that changes it names the group's incarnation, and ends with `save`.
local function open_held(key, group_incarnation)
  local stored = call('HGET', key, 'totals')
  local format, serial, totals = string.match(stored or '1 0 0 0 0 0', '^(%d+) ?(%d*) ?(.*)$')
  if format ~= '1' then
    error({ err = 'LAYOUT the held keys were written by a newer release; upgrade this program' })
  end
  local held, now = parse_held_totals(totals .. ' 0'), now_ms()
  local mirror = group_incarnation and call('HGET', guard, 'held:' .. group_incarnation)
  local known = parse_held_totals(mirror)
  held.now, held.serial, held.lost = now, tonumber(serial), known.lost + math.max(known.records - held.records, 0)

  local function read_all(fields)
    local values = {}
    in_pages(fields, function(...)
      for _, value in ipairs(call('HMGET', key, ...)) do
        values[#values + 1] = value
      end
    end)
    return values
  end

  local function slot(queue, offset)
    return 'slot:' .. queue.number .. ':' .. digits(queue.head + offset)
  end

  -- The client's ACL has no command that lists a hash, so the keys are indexed by their hash's top byte.
  local function set_listed(hash, is_listed)
    local field = 'index:' .. string.sub(hash, 1, 2)
    local hashes = call('HGET', key, field) or ''
    hashes = is_listed and hashes .. hash .. ' ' or string.gsub(hashes, hash .. ' ', '', 1)
    if hashes == '' then
      call('HDEL', key, field)
    else
      call('HSET', key, field, hashes)
    end
    held.keys = held.keys + (is_listed and 1 or -1)
    if hash == NO_KEY then
      held.keyless = is_listed and 1 or 0
    end
  end

  -- The keys that `accepts` takes among those with a top byte from `low` through `high`: ascending, and up to `most`.
  function held.hashes(low, high, most, accepts)
    local found = {}
    for byte = low, held.keys > 0 and high or -1 do
      local hashes = words(call('HGET', key, string.format('index:%02x', byte)))
      table.sort(hashes)
      for _, hash in ipairs(hashes) do
        found[#found + 1] = accepts(hash) and hash or nil
        if #found == most then
          return found
        end
      end
    end
    return found
  end

  -- The value of one kind of field for each of these keys.
  function held.values(kind, hashes)
    local fields = {}
    for i, hash in ipairs(hashes) do
      fields[i] = kind .. ':' .. hash
    end
    return read_all(fields)
  end

  -- A key's queue, which is empty if the key is not held. `held_reply.rs` reads `text` too.
  function held.queue(hash)
    local text = call('HGET', key, 'queue:' .. hash)
    local word = words(text or '- 0 0-0 0-0 0 0 0 0 0 0 ' .. digits(now) .. ' - 0')
    return {
      hash = hash, text = text, first = word[1], records = tonumber(word[2]), through = word[3], after = word[4],
      attempts = word[5], failures = word[6], due = word[7], delayed = word[8], urged = word[9],
      bytes = tonumber(word[10]), since = word[11], number = word[12], head = tonumber(word[13]),
    }
  end

  -- Sets how a queue's first record has fared. `due_in` is in ms.
  function held.set_retry(queue, attempts, failures, due_in, delayed, error_text)
    queue.attempts, queue.failures, queue.delayed, queue.urged = attempts, failures, delayed, '0'
    queue.due, queue.error = due_in == '0' and '0' or digits(now + due_in), error_text
  end

  function held.has_room(queue)
    return held.bytes < HELD_BYTES and (queue.records > 0 or held.keys < HELD_KEYS)
  end

  -- Appends a record. `header` is its `shard/id`, generation and size. A redriven record's generation is
  -- followed by its place. `is_own` says that it is in this shard's stream.
  function held.push(queue, header, body, preview, is_own)
    local id, size = string.match(header, '^(%S+) %S+ (%d+)$')
    held.serial = held.serial + 1
    local number, bytes = digits(held.serial), size + HELD_RECORD_OVERHEAD
    if queue.records == 0 then
      queue.first, queue.number = id, number
      call('HSET', key, 'preview:' .. queue.hash, preview)
      set_listed(queue.hash, true)
    end
    call('HSET', key, slot(queue, queue.records), header .. ' ' .. number .. (is_own and ' 1' or ' 0'),
      'body:' .. number, body)
    queue.records, queue.bytes = queue.records + 1, queue.bytes + bytes
    held.records, held.bytes = held.records + 1, held.bytes + bytes
  end

  -- Up to `count` records of a queue, without their bodies: the first, or those after `offset` others.
  function held.front(queue, count, offset)
    local fields = {}
    for at = offset or 0, math.min((offset or 0) + count, queue.records) - 1 do
      fields[#fields + 1] = slot(queue, at)
    end
    local records = read_all(fields)
    for i, text in ipairs(records) do
      local id, size, number, own = string.match(text, '^(%S+) %S+ (%d+) (%d+) ([01])$')
      records[i] = {
        text = text, id = id, size = size, bytes = size + HELD_RECORD_OVERHEAD, number = number, is_own = own == '1',
      }
    end
    return records
  end

  -- Places the redriven records at a queue's end that have no place: after `id`, and after the records before them.
  function held.place(queue, generation, id)
    local first, unplaced = queue.records, {}
    id = before(id, queue.through) and queue.through or id
    while first > 0 do
      local text = call('HGET', key, slot(queue, first - 1))
      if not string.find(text, '/? ', 1, true) then
        local last = string.match(text, '^%S+ ' .. generation .. '/([%d-]+)/')
        id = last and before(id, last) and last or id
        break
      end
      first = first - 1
      unplaced[first] = text
    end
    for at = first, queue.records - 1 do
      local record, rest, number = string.match(unplaced[at], '^(%S+) %S+ (%d+ (%d+) 0)$')
      call('HSET', key, slot(queue, at), record .. ' ' .. generation .. '/' .. id .. '/' .. number .. ' ' .. rest)
    end
  end

  function held.body(record)
    return call('HGET', key, 'body:' .. record.number)
  end

  -- Up to `count` of a queue's first records as a reply, while there is `room` in bytes. Also returns the room left.
  function held.read(queue, count, room)
    local reply = {}
    for _, record in ipairs(room > 0 and held.front(queue, count) or {}) do
      if room > 0 then
        reply[#reply + 1], room = { record.text, held.body(record) }, room - record.bytes
      end
    end
    return reply, room
  end

  -- Removes the records of `front` that have `is_removed` set. Those before them move up, so a queue has no holes.
  function held.remove(queue, front)
    local fields, gone = {}, 0
    for i = #front, 1, -1 do
      local record = front[i]
      if record.is_removed then
        fields[#fields + 1], fields[#fields + 2] = 'body:' .. record.number, slot(queue, gone)
        gone, queue.bytes, held.bytes = gone + 1, queue.bytes - record.bytes, held.bytes - record.bytes
      elseif gone > 0 then
        call('HSET', key, slot(queue, i - 1 + gone), record.text)
      end
    end
    in_pages(fields, function(...) call('HDEL', key, ...) end)
    queue.head, queue.records, held.records = queue.head + gone, queue.records - gone, held.records - gone
    if gone > 0 and queue.records == 0 then
      set_listed(queue.hash, false)
    elseif gone > 0 and front[1].is_removed then
      queue.first = held.front(queue, 1)[1].id
      held.set_retry(queue, '0', '0', '0', '0', '')
    end
  end

  -- What a key has taken from other shards in the latest move: see `move_held.lua`.
  function held.set_moved(queue, text)
    call('HSET', key, 'moved:' .. queue.hash, text)
  end

  -- Stores a queue that has changed. An empty one is deleted, with what it remembers of a move unless `keeps_moved`.
  function held.put(queue, keeps_moved)
    local hash = queue.hash
    queue.text = queue.records > 0 and table.concat({
      queue.first, digits(queue.records), queue.through, queue.after, queue.attempts, queue.failures, queue.due,
      queue.delayed, queue.urged, digits(queue.bytes), queue.since, queue.number, digits(queue.head),
    }, ' ')
    if not queue.text then
      call('HDEL', key, 'queue:' .. hash, 'preview:' .. hash, 'error:' .. hash, keeps_moved and '' or 'moved:' .. hash)
    elseif queue.error then
      call('HSET', key, 'queue:' .. hash, queue.text, 'error:' .. hash, queue.error)
    else
      call('HSET', key, 'queue:' .. hash, queue.text)
    end
  end

  -- Counts records that a move or a redrive has brought. No entry of the stream stands for them, so the leader's watermark
  -- has this count too.
  function held.count_arrivals(records)
    call('HSET', guard, 'arrivals', digits(tonumber(call('HGET', guard, 'arrivals') or '0') + records))
  end

  -- Stores the totals, and their mirror in the guard. The hash stays once it is empty, so no number is used twice.
  function held.save()
    local text = string.format('%.0f %.0f %.0f %d', held.keys, held.records, held.bytes, held.keyless)
    if held.serial > 0 then
      call('HSET', key, 'totals', '1 ' .. digits(held.serial) .. ' ' .. text)
    end
    if held.serial > 0 or mirror or held.lost > 0 then
      call('HSET', guard, 'held:' .. group_incarnation, text .. ' ' .. digits(held.lost))
      if not mirror then
        list_letter_keys(group_incarnation)
      end
    end
  end

  return held
end

