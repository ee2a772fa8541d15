//! The names of the Redis keys beside a shard, and of a category's buckets. They are part of the stored layout.

use rsc_protocol::{Incarnation, ShardKey, StreamName};

/// Commits in one segment of a bucket's log. It is part of the layout.
pub const SEGMENT: u64 = 1024;

/// The key of a shard's guard, which is in the shard's slot. It is also the name of the shard's Pub/Sub channel.
pub fn guard_key(key: &ShardKey) -> String {
    beside(key, "guard")
}

/// The key of a group's dead letters from a shard, which is in the shard's slot.
pub fn letters_key(key: &ShardKey, group: Incarnation) -> String {
    beside(key, &format!("dead:{group}"))
}

/// The key of a group's held keys in a shard, which is in the shard's slot.
pub fn held_key(key: &ShardKey, group: Incarnation) -> String {
    beside(key, &format!("held:{group}"))
}

fn beside(key: &ShardKey, name: &str) -> String {
    if key.as_str().contains('{') { format!("{key}:{name}") } else { format!("{{{key}}}:{name}") }
}

/// The key of a bucket's hash. The bucket's other keys begin with the same hash tag, which no shard can have.
pub fn bucket_key(category: &StreamName, bucket: u32) -> String {
    format!("{{{category}/{bucket}}}")
}

/// The segment of a bucket's log that holds the commit after `number`.
pub fn segment_key(bucket: &str, number: u64) -> String {
    format!("{bucket}:log:{}", number / SEGMENT)
}
