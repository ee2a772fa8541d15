-- Deletes a name with all that it holds, and rings, so that its readers notice at once.

redis.call('UNLINK', unpack(KEYS))
redis.pcall('SPUBLISH', STREAM, '')
