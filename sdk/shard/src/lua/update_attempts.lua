-- Reads or replaces a slice's counts of delivery attempts.
--
-- ARGV: the grant, then sequence, 1 if closing, the last suspect or '-', the counts as `id=count` words, and
-- a handled id or ''.

local denied, group = check_claim()
if denied then
  return { denied }
end

local field, sequence = 'attempts:' .. (group.own.suffix or name), tonumber(ARGV[5])
local last_epoch, last, closed, suspects, counts =
  string.match(call('HGET', guard, field) or '0 0 1 - ', '^(%d+) (%d+) ([01]) (%S+) (.*)$')
local is_new = tonumber(last_epoch) < epoch

allow_writes()
if sequence > 0 and (is_new or sequence > tonumber(last)) then
  closed, suspects, counts = ARGV[6], ARGV[7], ARGV[8]
  call('HSET', guard, field, table.concat({ digits(epoch), ARGV[5], closed, suspects, counts }, ' '))
  if ARGV[9] ~= '' then
    acknowledge_ahead(name, { ARGV[9] })
    keep_acked(group.own, { ARGV[9] })
  end
elseif is_new then
  if closed == '0' then
    suspects = describe().last
  end
  call('HSET', guard, field, table.concat({ digits(epoch), '0', '0', suspects, counts }, ' '))
end
return { 'ok', suspects ~= '-' and suspects, counts }
