-- Deletes a name with all its keys, and notifies its readers so that they notice at once.

redis.call('UNLINK', unpack(KEYS))
redis.pcall('SPUBLISH', STREAM, '')
