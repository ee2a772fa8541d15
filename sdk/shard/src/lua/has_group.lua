-- Whether the shard has the Redis group ARGV[1], whoever made it.

return pending_count(ARGV[1]) and 1 or 0
