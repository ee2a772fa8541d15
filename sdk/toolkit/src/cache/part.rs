//! The calls to one part of a cache, which is the keys that share a slot and a log.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{ToRedisArgs, Value};
use rsc_protocol::shard_for_key;
use rsc_redis::{ConnectionKind, Script, ScriptCall};

use super::lease::{Lease, Subject};
use super::{Expiry, limits};
use crate::log::{Log, Position, Spec};
use crate::{Error, Result, Toolkit};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| super::script(&[include_str!("lua/part.lua")]));

/// The part that has a key.
pub(super) fn part_of(key: &[u8]) -> usize {
    shard_for_key(key, limits::PARTS).0 as usize
}

#[derive(Clone)]
pub(super) struct Part {
    pub log: Log,
    /// The number of the last put that may still be on its way to Redis although nobody waits for it.
    doubted: Arc<AtomicU64>,
}

/// One key of a part, or with no bytes the whole part.
#[derive(Clone)]
pub(super) struct Place {
    pub part: Part,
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

impl Part {
    /// Part 0 has the name's own log, and so holds the name against other kinds.
    pub(super) fn new(toolkit: &Toolkit, name: &str, index: usize) -> Self {
        let spec = Spec { history: limits::PART_HISTORY_BYTES, ..Spec::new("cache") };
        let part = (index > 0).then(|| index.to_string());
        Self { log: Log::new(toolkit, name, part.as_deref(), spec), doubted: Arc::default() }
    }

    pub(super) fn place(&self, key: impl Into<Bytes>) -> Place {
        Place { part: self.clone(), key: key.into() }
    }
}

impl Subject for Place {
    fn log(&self) -> &Log {
        &self.part.log
    }

    fn id(&self) -> &[u8] {
        &self.key
    }

    async fn ask(&self, verb: &str, holder: &str) -> Result<Option<String>> {
        let mut call = self.call(verb);
        call.arg(holder);
        self.log().run(ConnectionKind::Control, &call).await
    }
}

/// Marks a put as doubted unless it is forgotten first, so also when its future is dropped.
struct Doubt<'a>(&'a AtomicU64, u64);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.fetch_max(self.1, Ordering::Relaxed);
    }
}

impl Place {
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
    pub(super) async fn fill(&self, lease: &Lease, json: &[u8], expiry: Expiry) -> Result<()> {
        let args = (&lease.holder, &lease.stamp, json, expiry.millis());
        self.run::<Value>(ConnectionKind::Write, "fill", args).await.map(drop)
    }

    pub(super) async fn put(&self, json: &[u8], expiry: Expiry) -> Result<()> {
        self.write("put", (json, expiry.millis())).await
    }

    /// Removes the key, or clears the part.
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
        self.log().toolkit().persist(|| self.log().run(kind, &call)).await
    }

    /// Waits for replicas too, or a failover would bring the old value back.
    async fn write(&self, verb: &str, args: impl ToRedisArgs + Copy) -> Result<()> {
        let (toolkit, doubted) = (self.log().toolkit(), &*self.part.doubted);
        let doubted_before = doubted.load(Ordering::Relaxed);
        let attempt = || async move {
            loop {
                let number = toolkit.next_number();
                let mut call = self.call(verb);
                call.arg(doubted.load(Ordering::Relaxed)).arg(number).arg(args);
                let doubt = Doubt(doubted, number);
                let reply = toolkit.redis().run_confirmed(&call, toolkit.0.min_replicas).await;
                if !reply.as_ref().is_err_and(rsc_redis::Error::may_have_run) {
                    std::mem::forget(doubt);
                }
                // It is refused if a later put was doubted while it was on its way.
                if self.log().returned::<bool>(reply?).await? {
                    return Ok(());
                }
            }
        };
        toolkit.persist(attempt).await.map_err(|error| match error {
            Error::Redis(error) if doubted.load(Ordering::Relaxed) != doubted_before => Error::InDoubt(error),
            error => error,
        })
    }
}
