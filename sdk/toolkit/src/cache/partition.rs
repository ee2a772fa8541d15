//! The calls to one partition of a cache: the keys that share a slot and a log.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{ToRedisArgs, Value};
use rsc_protocol::shard_for_key;
use rsc_redis::{ConnectionKind, Script, ScriptCall};

use super::expiry::Expiry;
use super::loads::{LoadLease, Loadable};
use crate::error::{Error, Result};
use crate::limits;
use crate::log::{Log, Position, Spec};
use crate::scripts::cache_script;
use crate::toolkit::Toolkit;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| cache_script(&[include_str!("lua/partition.lua")]));

/// The partition that has a key.
pub(super) fn partition_of(key: &[u8]) -> usize {
    shard_for_key(key, limits::PARTITIONS).0 as usize
}

#[derive(Clone)]
pub(super) struct Partition {
    pub log: Log,
    /// The number of the last write that was given up, but may still be on its way to Redis.
    last_in_doubt: Arc<AtomicU64>,
}

/// One key of a partition. The empty key stands for the whole partition.
#[derive(Clone)]
pub(super) struct PartitionKey {
    pub partition: Partition,
    pub key: Bytes,
}

/// What Redis has for a key.
pub(super) struct Found {
    /// Empty for a cached absence.
    pub json: Bytes,
    pub position: Position,
    pub left: Duration,
    /// Zero unless it slides.
    pub idle: Duration,
}

impl Partition {
    /// Partition 0 uses the name's own log, which reserves the name against other kinds.
    pub(super) fn new(toolkit: &Toolkit, name: &str, index: usize) -> Self {
        let spec = Spec { history: limits::PARTITION_HISTORY_BYTES, ..Spec::new("cache") };
        let partition = (index > 0).then(|| index.to_string());
        Self {
            log: Log::new(&toolkit.namespace, name, partition.as_deref(), spec),
            last_in_doubt: Arc::default(),
        }
    }

    pub(super) fn key(&self, key: impl Into<Bytes>) -> PartitionKey {
        PartitionKey { partition: self.clone(), key: key.into() }
    }
}

impl Loadable for PartitionKey {
    fn log(&self) -> &Log {
        &self.partition.log
    }

    fn id(&self) -> &[u8] {
        &self.key
    }

    async fn lease_call(&self, verb: &str, holder: &str) -> Result<Option<String>> {
        let mut call = self.call(verb);
        call.arg(holder);
        self.log().run(ConnectionKind::Control, &call).await
    }
}

/// Records a write as in doubt when it is dropped, which includes cancellation. Forget it once the outcome is known.
struct InFlightWrite<'a>(&'a AtomicU64, u64);

impl Drop for InFlightWrite<'_> {
    fn drop(&mut self) {
        self.0.fetch_max(self.1, Ordering::Relaxed);
    }
}

impl PartitionKey {
    pub(super) async fn open(&self, expiry: Expiry) -> Result<()> {
        self.run::<Value>(ConnectionKind::Control, "open", expiry.millis().1).await.map(drop)
    }

    pub(super) async fn get(&self, slide: bool) -> Result<Option<Found>> {
        let (position, json, left, idle): (Bytes, Option<Bytes>, _, _) =
            self.run(ConnectionKind::Read, "get", slide).await?;
        let position = Position::parse(&position)?;
        let (left, idle) = (Duration::from_millis(left), Duration::from_millis(idle));
        Ok(json.map(|json| Found { json, position, left, idle }))
    }

    /// Stores what was loaded, unless the lease has ended.
    pub(super) async fn fill(&self, lease: &LoadLease, json: &[u8], expiry: Expiry) -> Result<()> {
        let args = (&lease.holder, &lease.stamp, json, expiry.millis());
        self.run::<Value>(ConnectionKind::Write, "fill", args).await.map(drop)
    }

    pub(super) async fn put(&self, json: &[u8], expiry: Expiry) -> Result<()> {
        self.write("put", (json, expiry.millis())).await
    }

    /// Removes the key, or clears the partition.
    pub(super) async fn remove(&self, expiry: Expiry) -> Result<()> {
        self.write(if self.key.is_empty() { "clear" } else { "invalidate" }, expiry.millis().1).await
    }

    fn call(&self, verb: &str) -> ScriptCall<'static> {
        let entry = self.log().key(&format!("e:{}", String::from_utf8_lossy(&self.key)));
        let mut call = self.log().call(&SCRIPT, &[&entry]);
        call.arg(verb).arg(&self.key[..]);
        call
    }

    async fn run<T: redis::FromRedisValue>(
        &self,
        kind: ConnectionKind,
        verb: &str,
        args: impl ToRedisArgs,
    ) -> Result<T> {
        let mut call = self.call(verb);
        call.arg(args);
        self.log().namespace().retry(|| self.log().run(kind, &call)).await
    }

    /// Waits for replicas too, or a failover would bring the old value back.
    async fn write(&self, verb: &str, args: impl ToRedisArgs + Copy) -> Result<()> {
        let (namespace, last_in_doubt) = (self.log().namespace(), &*self.partition.last_in_doubt);
        let in_doubt_before = last_in_doubt.load(Ordering::Relaxed);
        let attempt = || async move {
            loop {
                let number = namespace.next_number();
                let mut call = self.call(verb);
                call.arg(last_in_doubt.load(Ordering::Relaxed)).arg(number).arg(args);
                let in_flight = InFlightWrite(last_in_doubt, number);
                let reply = namespace.run_confirmed(&call).await;
                if !reply.as_ref().is_err_and(rsc_redis::Error::may_have_run) {
                    std::mem::forget(in_flight);
                }
                // Redis refuses it if a later write was marked in doubt while this one was on its way. It then gets a
                // new number.
                if self.log().unwrap_reply::<bool>(reply?).await? {
                    return Ok(());
                }
            }
        };
        namespace.retry(attempt).await.map_err(|error| match error {
            Error::Redis(error) if last_in_doubt.load(Ordering::Relaxed) != in_doubt_before => {
                Error::InDoubt(error)
            }
            error => error,
        })
    }
}
