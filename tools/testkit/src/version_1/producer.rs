//! The version 1 producer: cached routing and a plain `XADD`, which honours no seal.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::Value;
use tokio::time::Instant;

use super::{Client, Keyspace, number};

const MAX_LEN: u64 = 10_000_000;

/// Writes records by routing that may be out of date.
pub struct Producer {
    client: Client,
    redis: Keyspace,
    /// Each shard's key, and when they were fetched.
    routing: Option<(Vec<String>, Instant)>,
}

impl Producer {
    pub(super) fn new(client: Client) -> Self {
        Self { redis: Keyspace::new(&client.redis_url), client, routing: None }
    }

    /// Stores `payload` in the shard of `key`, and returns that shard.
    pub async fn send(&mut self, key: &str, payload: &str) -> Result<u32> {
        for _ in 0..2 {
            let cached = self.routing.take().filter(|(_, at)| at.elapsed() < self.client.routing_cache);
            let (keys, fetched) = match cached {
                Some(routing) => routing,
                None => (self.fetch().await?, Instant::now()),
            };
            let shard = shard_of(key.as_bytes(), keys.len() as u32)?;
            let target = &keys[shard as usize];
            let mut add = redis::cmd("XADD");
            add.arg(target).arg(&["NOMKSTREAM", "MAXLEN", "~"]).arg(MAX_LEN).arg(&["*", "payload", payload]);
            if self.redis.run::<Option<String>>(target, &add).await?.is_some() {
                self.routing = Some((keys, fetched));
                return Ok(shard);
            }
        }
        bail!("the shard of {key:?} does not exist, also by fresh routing")
    }

    async fn fetch(&self) -> Result<Vec<String>> {
        let Client { stream, group, .. } = &self.client;
        let routing = self.client.call(Method::GET, &["producer-routing"], None).await?;
        let is_ours = routing["streamPrefix"] == **stream && routing["consumerGroup"] == **group;
        ensure!(is_ours, "the routing is that of another stream or group: {routing}");
        let key = |index: i64| {
            let mut shards = routing["shards"].as_array().into_iter().flatten();
            let shard: &Value = shards.find(|shard| shard["shardIndex"] == index)?;
            Some(shard["streamKey"].as_str()?.to_owned())
        };
        let keys: Option<_> = (0..number(&routing, "shardCount")?).map(key).collect();
        keys.with_context(|| format!("a shard is missing from {routing}"))
    }
}

fn shard_of(key: &[u8], count: u32) -> Result<u32> {
    ensure!(count > 0, "the stream has no shards");
    let hash = |mut bytes: &[u8], seed| murmur3::murmur3_32(&mut bytes, seed);
    let whole_rounds = (1u64 << 32) / u64::from(count) * u64::from(count);
    let (mut drawn, mut attempts) = (hash(key, 0)?, 0u32);
    while u64::from(drawn) >= whole_rounds {
        attempts += 1;
        drawn = hash(key, hash(&attempts.to_le_bytes(), 0)?)?;
    }
    Ok(drawn % count)
}
