//! What a shard takes up in Redis, and who else uses it. Nothing here writes.

use std::collections::HashMap;

use redis::{Value, cmd};
use rsc_protocol::shard::GroupRef;
use rsc_protocol::{GroupName, ShardKey};
use rsc_redis::{ConnectionKind, Error, decode};

use crate::keys::held_key;
use crate::shards::{Shards, on_shard};
use crate::{limits, scripts};

impl Shards {
    /// Redis's estimate of the shard's bytes, from a sample of its entries. None if the key is missing.
    ///
    /// Redis samples only the first few blocks of a stream. Blocks of plain records are alike, but batches differ
    /// widely in size, so `has_batches` takes a larger sample.
    pub async fn memory(&self, key: &ShardKey, has_batches: bool) -> Result<Option<u64>, Error> {
        let mut command = cmd("MEMORY").arg("USAGE").arg(key.as_str()).take();
        if has_batches {
            command.arg("SAMPLES").arg(limits::PACKED_MEMORY_SAMPLES);
        }
        on_shard(key, async {
            self.redis.command(ConnectionKind::Read, key.as_str(), &command).await?.decode()
        })
        .await
    }

    /// Redis's estimate of the bytes that a group's held keys take in a shard. None if it never had any.
    pub async fn held_memory(&self, of: &GroupRef) -> Result<Option<u64>, Error> {
        let key = held_key(&of.shard.key, of.incarnation);
        let command =
            cmd("MEMORY").arg("USAGE").arg(&key).arg("SAMPLES").arg(limits::HELD_MEMORY_SAMPLES).take();
        on_shard(&of.shard.key, async {
            self.redis.command(ConnectionKind::Read, &key, &command).await?.decode()
        })
        .await
    }

    /// Whether the key is a stream with this Redis group, whoever made it. Its cost does not grow with the groups.
    pub async fn has_group(&self, key: &ShardKey, group: &GroupName) -> Result<bool, Error> {
        let mut call = scripts::call(&scripts::HAS_GROUP, key);
        call.arg(group.as_str());
        on_shard(key, async { self.redis.run(ConnectionKind::Read, &call).await?.decode() }).await
    }

    /// The name of every Redis group on the shard, whoever made it.
    pub async fn redis_groups(&self, key: &ShardKey) -> Result<Vec<String>, Error> {
        let command = cmd("XINFO").arg("GROUPS").arg(key.as_str()).take();
        on_shard(key, async {
            let groups: Vec<HashMap<String, Value>> =
                self.redis.command(ConnectionKind::Read, key.as_str(), &command).await?.decode()?;
            let name = |mut group: HashMap<String, Value>| {
                let name: Vec<u8> = decode(group.remove("name").unwrap_or_default())?;
                Ok(String::from_utf8_lossy(&name).into_owned())
            };
            groups.into_iter().map(name).collect()
        })
        .await
    }
}
