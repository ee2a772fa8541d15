package rsc.admin;

/** How a stream's shards are named in Redis. */
public enum KeyLayout {
    /** By the stream and the number of the shard. */
    PLAIN,
    /** So that they spread evenly over the primaries of a Redis Cluster. */
    BALANCED
}
