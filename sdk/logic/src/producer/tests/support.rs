//! The stream that the tests send to.

use rsc_protocol::http::{RoutedShard, Routing};
use rsc_protocol::{Generation, Incarnation, ShardIndex, ShardKey, StreamName, Version};

pub(super) fn stream() -> StreamName {
    "orders".parse().unwrap()
}

pub(super) fn routing(generation: u64, shards: u32) -> Routing {
    let shard = |index| {
        let stream_key = ShardKey::plain(&stream(), ShardIndex(index));
        RoutedShard { shard_index: ShardIndex(index), redis_slot: stream_key.slot(), stream_key }
    };
    Routing {
        format: Default::default(),
        loss_count: 0,
        stream_prefix: stream(),
        consumer_group: None,
        metadata_version: Version(10 + generation),
        shard_count: shards,
        stream_key_pattern: "orders:{shardIndex}".into(),
        shards: (0..shards).map(shard).collect(),
        incarnation: Incarnation(5),
        generation: Generation(generation),
        min_replicas: 0,
        min_replicas_auto: false,
    }
}
