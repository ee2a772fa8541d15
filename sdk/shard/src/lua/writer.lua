-- For a script that appends to a shard and keeps its own account of what it has stored.

stores_records = true

-- The guard, or nil, and a word if the shard takes nothing of `generation` now.
local function admit(incarnation, generation)
  local state, max_len, overflow = read_guard('max-len', 'overflow')
  if not state or state.incarnation < incarnation then
    return nil, 'no-guard'
  elseif state.incarnation > incarnation or state.gate == 'deleted' then
    return nil, 'gone'
  end
  -- A generation is published only when every shard is sealed, so naming the next one opens this shard.
  state.opens = state.gate == 'sealed' and generation == state.generation + 1
  if not state.opens and (generation ~= state.generation or state.gate ~= 'open') then
    return state, 'closed'
  elseif call('EXISTS', stream) == 0 then
    return state, 'no-guard'
  end
  state.limit, state.drops = tonumber(max_len), overflow == 'drop-oldest'
  if not state.drops and call('XLEN', stream) >= state.limit and unread() >= state.limit then
    return state, 'full'
  end
  return state
end

-- Adds an entry with these names and values to an append that `admit` let in.
local function add_entry(state, ...)
  state.last = call('XADD', stream, '*', ...)
  state.first, state.added = state.first or state.last, (state.added or 0) + 1
  state.largest = math.max(state.largest or 0, size_of({ { state.last, { ... } } }))
end

-- Ends an append that has added an entry.
local function appended(state)
  local run = extend_run(call('HGET', guard, 'run'), state.first, state.last, state.added, state.largest)
  call('HSET', guard, 'run', run)
  if state.opens then
    call('HSET', guard, 'generation', digits(state.generation + 1), 'gate', 'open')
  end
  if state.drops and call('XLEN', stream) > state.limit and unread() > state.limit then
    call('XTRIM', stream, 'MAXLEN', digits(state.limit))
  end
  ring()
end
