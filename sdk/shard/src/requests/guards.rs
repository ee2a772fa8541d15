//! Requests on every guard in Redis: to transfer them to a restored cluster, and to delete expired tombstones.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_protocol::shard::{FoundGuard, ShardState};
use rsc_protocol::{
    Generation, Incarnation, Overflow, ShardIndex, ShardKey, StreamFormat, StreamName, Version,
};
use rsc_redis::{ConnectionKind, Error, ErrorKind};

use crate::keys::guard_key;
use crate::limits;
use crate::reply::{ReplyList, malformed, parse};
use crate::scripts;
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Every guard that this user may read, whoever owns it. It scans all keys, and writes nothing.
    pub async fn scan_guards(&self) -> Result<Vec<FoundGuard>, Error> {
        let reads = stream::iter(self.guarded_shards().await?).map(|shard| self.read_guard(shard));
        let guards: Vec<_> = reads.buffered(limits::CONCURRENT_KEYS).try_collect().await?;
        Ok(guards.into_iter().flatten().collect())
    }

    /// Makes `cluster` the owner of each guard that still has the owner it was found with. With `close`, it
    /// also ends each shard's generation at its last id.
    pub async fn transfer_guards(
        &self,
        guards: &[FoundGuard],
        cluster: &str,
        close: bool,
    ) -> Result<(), Error> {
        let transfers = stream::iter(guards).map(|guard| {
            on_shard(&guard.key, async move {
                let mut call = scripts::call(&scripts::TRANSFER_GUARD, &guard.key);
                call.arg(&guard.cluster).arg(cluster).arg(close);
                self.with_failover_check(&guard.key, self.redis.run(ConnectionKind::Control, &call))
                    .await
                    .map(drop)
            })
        });
        transfers.buffer_unordered(limits::CONCURRENT_KEYS).try_collect().await
    }

    /// Deletes the expired tombstones that got no TTL because Redis might have evicted them. It scans all keys.
    pub async fn expire_tombstones(&self) -> Result<(), Error> {
        for (_, _, key) in self.guarded_shards().await? {
            let expired =
                self.redis.run(ConnectionKind::Read, &scripts::call(&scripts::EXPIRE_TOMBSTONE, &key)).await;
            // Any other error is about that one key, such as a guard of another user.
            if let Err(error) = expired
                && error.is_retryable()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn guarded_shards(&self) -> Result<Vec<ShardName>, Error> {
        Ok(self.redis.scan("*:guard").await?.iter().filter_map(|key| shard_of(key)).collect())
    }

    async fn read_guard(&self, shard: ShardName) -> Result<Option<FoundGuard>, Error> {
        let key = shard.2.clone();
        on_shard(&key, async {
            let reply = match self
                .redis
                .run(ConnectionKind::Read, &scripts::call(&scripts::DUMP_GUARD, &key))
                .await
            {
                // A scan lists every key. One that this user may not touch was not written by this user.
                Err(error)
                    if error.kind() == ErrorKind::Permission && error.to_string().contains("to access") =>
                {
                    return Ok(None);
                }
                reply => reply?,
            };
            let fields = ReplyList::of(reply.value)?.each(|fields| {
                let mut pair = fields.list()?;
                Ok((pair.take()?, pair.take()?))
            })?;
            (!fields.is_empty()).then(|| decode(shard, &fields.into_iter().collect())).transpose()
        })
        .await
    }
}

type ShardName = (StreamName, ShardIndex, ShardKey);

/// The shard whose guard would have this key.
fn shard_of(guard: &str) -> Option<ShardName> {
    let inner = guard.strip_suffix(":guard")?.strip_suffix('}')?;
    let (plain, tag) = match inner.strip_prefix('{') {
        Some(plain) => (plain, None),
        None => inner.rsplit_once(":{").and_then(|(plain, tag)| Some((plain, Some(tag.parse().ok()?))))?,
    };
    let (name, index) = plain.rsplit_once(':')?;
    let (name, index) = (name.parse().ok()?, ShardIndex(index.parse().ok()?));
    let key = tag.map_or_else(|| ShardKey::plain(&name, index), |tag| ShardKey::tagged(&name, index, tag));
    (guard_key(&key) == guard && index.0 < rsc_protocol::limits::SHARDS).then_some((name, index, key))
}

fn decode((stream, index, key): ShardName, fields: &BTreeMap<String, String>) -> Result<FoundGuard, Error> {
    let field = |name: &str| fields.get(name).ok_or_else(|| malformed(&format!("the guard's `{name}`")));
    let overflow = match field("overflow").map(String::as_str) {
        Ok("drop-oldest") => Overflow::DropOldest,
        _ => Overflow::PushBack,
    };
    let version = Version(parse(field("version")?)?);
    let mut guard = FoundGuard {
        stream,
        index,
        key,
        cluster: field("cluster")?.clone(),
        incarnation: Incarnation(parse(field("incarnation")?)?),
        version,
        counter: version,
        generation: Generation(parse(field("generation")?)?),
        state: match field("gate")?.as_str() {
            "open" => ShardState::Open,
            "sealed" | "closed" => ShardState::Shut,
            "removed" => ShardState::Removed,
            "deleted" => ShardState::Deleted,
            _ => return Err(malformed("a gate")),
        },
        cuts: BTreeMap::new(),
        limit: fields.get("max-len").map(|text| parse(text)).transpose()?.map(|most| (most, overflow)),
        format: fields
            .get("format")
            .map(|format| if format == "packed" { StreamFormat::Packed } else { StreamFormat::Plain }),
        groups: BTreeMap::new(),
    };
    for (name, value) in fields {
        if let Some(generation) = name.strip_prefix("cut:") {
            guard.cuts.insert(Generation(parse(generation)?), parse(value)?);
        } else if let Some(group) = name.strip_prefix("group:") {
            let mut words = value.split(' ');
            let mut number = || parse::<u64>(words.next().unwrap_or_default());
            guard.groups.insert(parse(group)?, Incarnation(number()?));
            guard.counter = guard.counter.max(Version(number()?));
        }
    }
    Ok(guard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_guards_key_names_a_shard() {
        let key = |guard| shard_of(guard).map(|(stream, index, key)| format!("{stream} {index} {key}"));
        assert_eq!(key("{a:1:3}:guard").unwrap(), "a:1 3 a:1:3");
        assert_eq!(key("a:3:{417}:guard").unwrap(), "a 3 a:3:{417}");
        for other in
            ["a:guard", "{a}:guard", "{a:03}:guard", "a:3:{x}:guard", "{a b:1}:guard", "{a:9999}:guard"]
        {
            assert_eq!(key(other), None, "{other}");
        }
    }
}
