-- Parses a guard's `held:` field, which mirrors the totals of a group's held keys. `lost` is the records that Redis
-- has lost from among them, until a claim reports those.
local function parse_held_totals(text)
  local keys, records, bytes, keyless, lost = string.match(text or '0 0 0 0 0', '^(%d+) (%d+) (%d+) ([01]) (%d+)')
  return {
    keys = tonumber(keys), records = tonumber(records), bytes = tonumber(bytes), keyless = tonumber(keyless),
    lost = tonumber(lost),
  }
end

