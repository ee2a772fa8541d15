-- Gives a WAIT something to wait for. KEYS: the bucket.

if read_bucket(KEYS[1]) ~= 'missing' then
  touch(KEYS[1])
end
