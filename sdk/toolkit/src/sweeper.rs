//! Deletes expired names where a Redis TTL cannot be used.
//!
//! Under a `volatile-*` policy a key with a TTL can be evicted at any time, so there a log keeps its expiry time in
//! its meta hash instead. Any script that finds the time has passed deletes the log. The sweeper is for logs that no
//! script touches again: each namespace lists them, and every toolkit in the namespace sweeps that list.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use rsc_redis::{ConnectionKind, Error, Redis, RetryBudget, Script};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::keys::Keys;
use crate::limits;
use crate::scripts::plain_script;

static EXPIRE: LazyLock<Script> = LazyLock::new(|| plain_script(include_str!("lua/expire.lua")));
static TIMERS: LazyLock<Script> = LazyLock::new(|| plain_script(include_str!("lua/timers.lua")));

/// Every key that a name of any kind can have, except a cache's entries, which do have TTLs.
const SUFFIXES: [&str; 9] =
    ["meta", "log", "data", "responders", "claims", "values", "expiry", "rows", "loads"];

/// Deletes a name if it has expired, and says whether it did.
pub(crate) async fn delete_if_expired(redis: &Redis, name: &Keys) -> Result<bool, Error> {
    Ok(expire(redis, name).await? == 0)
}

async fn expire(redis: &Redis, name: &Keys) -> Result<i64, Error> {
    let keys = SUFFIXES.map(|suffix| name.key(suffix));
    let call = EXPIRE.call(&keys.each_ref().map(String::as_str));
    redis.run(ConnectionKind::Control, &call).await?.decode()
}

/// Sweeps one toolkit's namespace.
pub(crate) struct Sweeper {
    timers: Arc<Timers>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

struct Timers {
    redis: Redis,
    key: String,
    /// How long an addition to the list is retried.
    timeout: Duration,
    grew: Notify,
}

impl Sweeper {
    pub(crate) fn new(redis: Redis, namespace: &str, timeout: Duration) -> Self {
        // No collision: a user's name is never empty, and the inboxes, which also use the empty name, are named by
        // UUIDs.
        let key = Keys::new(namespace, "", Some("expiry")).key("timers");
        Self { timers: Arc::new(Timers { redis, key, timeout, grew: Notify::new() }), task: OnceLock::new() }
    }

    /// Starts sweeping, unless it has.
    pub(crate) fn start(&self) {
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.timers.clone().keep_sweeping())));
    }

    /// Lists a name for the sweep. A failure costs memory until the name is opened again, so it fails no call.
    pub(crate) async fn schedule(&self, name: &Keys) {
        let (timers, prefix) = (self.timers.clone(), name.key(""));
        let listing = tokio::spawn(async move {
            let mut call = TIMERS.call(&[&timers.key]);
            call.arg("add").arg(&prefix);
            let mut budget = RetryBudget::new(Instant::now() + timers.timeout, limits::RETRY_BACKOFF);
            while let Err(error) = timers.redis.run(ConnectionKind::Control, &call).await {
                if !budget.back_off(&error).await {
                    return rsc_redis::warning!(%error, prefix, "cannot list a name for expiry");
                }
            }
            timers.grew.notify_one();
        });
        _ = timeout(limits::LISTING_WAIT, listing).await;
    }
}

impl Timers {
    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            let pause = self.sweep().await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot look for names that have expired");
                limits::SWEEP_EVERY
            });
            _ = timeout(pause.min(limits::SWEEP_EVERY), self.grew.notified()).await;
        }
    }

    /// Checks a page of the names that are due, and returns the time until the next is due.
    async fn sweep(&self) -> Result<Duration, Error> {
        let mut take = TIMERS.call(&[&self.key]);
        take.arg("take");
        let (ticket, next_ms, due): (u64, u64, Vec<String>) =
            self.redis.run(ConnectionKind::Control, &take).await?.decode()?;
        let pause = Duration::from_millis(if due.is_empty() { next_ms } else { 0 });
        let checks = due.into_iter().map(|prefix| async move {
            let left = expire(&self.redis, &Keys::with_prefix(prefix.clone())).await?;
            let mut reschedule = TIMERS.call(&[&self.key]);
            reschedule.arg("settle").arg(prefix).arg(ticket).arg(left);
            self.redis.run(ConnectionKind::Control, &reschedule).await
        });
        // A name that could not be checked is due again when its ticket expires.
        for error in join_all(checks).await.into_iter().filter_map(Result::err) {
            tracing::debug!(%error, "cannot tell whether a name has expired");
        }
        Ok(pause)
    }
}
