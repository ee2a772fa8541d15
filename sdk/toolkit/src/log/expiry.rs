//! Deletes the names that have expired, where Redis cannot be trusted to.
//!
//! Under a `volatile-*` policy a key with a TTL can be evicted at any time, so there a log keeps its time in its
//! meta hash. Any script that meets it after that time deletes it. This file is for those that nobody meets again:
//! each namespace lists them, and every toolkit in it sweeps that list.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use rsc_redis::{ConnectionKind, Error, Redis, Script};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::bounded_script;
use crate::Toolkit;
use crate::keys::Keys;
use crate::limits;

static EXPIRE: LazyLock<Script> = LazyLock::new(|| bounded_script(include_str!("../lua/expire.lua")));
static TIMERS: LazyLock<Script> = LazyLock::new(|| bounded_script(include_str!("../lua/timers.lua")));

/// The keys that a name of any kind can have, but for a cache's entries, which have TTLs.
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

/// One toolkit's part in sweeping its namespace.
pub(crate) struct Sweeper {
    list: Arc<List>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

struct List {
    redis: Redis,
    key: String,
    grew: Notify,
}

impl Sweeper {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        // No user's name is empty, and no origin is this word.
        let key = Keys::new(namespace, "", Some("expiry")).key("timers");
        Self { list: Arc::new(List { redis, key, grew: Notify::new() }), task: OnceLock::new() }
    }

    /// Starts sweeping, unless it has.
    pub(super) fn start(&self) {
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.list.clone().keep_sweeping())));
    }
}

impl Toolkit {
    /// Lists a name for the sweep. A failure costs memory until the name is opened again, so it fails no call.
    pub(super) async fn list_for_expiry(&self, name: &Keys) {
        let (toolkit, prefix) = (self.clone(), name.key(""));
        let listing = tokio::spawn(async move {
            let list = &toolkit.0.sweeper.list;
            let mut call = TIMERS.call(&[&list.key]);
            call.arg("add").arg(&prefix);
            match toolkit
                .persist(|| async { Ok(list.redis.run(ConnectionKind::Control, &call).await?) })
                .await
            {
                Ok(_) => list.grew.notify_one(),
                Err(error) => rsc_redis::warning!(%error, prefix, "cannot list a name for expiry"),
            }
        });
        _ = timeout(limits::LISTING_WAIT, listing).await;
    }
}

impl List {
    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            let pause = self.sweep().await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot look for names that have expired");
                limits::SWEEP_EVERY
            });
            _ = timeout(pause.min(limits::SWEEP_EVERY), self.grew.notified()).await;
        }
    }

    /// Looks at a page of the names that are due, and says how long until the next is.
    async fn sweep(&self) -> Result<Duration, Error> {
        let mut take = TIMERS.call(&[&self.key]);
        take.arg("take");
        let (ticket, next_ms, due): (u64, u64, Vec<String>) =
            self.redis.run(ConnectionKind::Control, &take).await?.decode()?;
        let pause = Duration::from_millis(if due.is_empty() { next_ms } else { 0 });
        let looks = due.into_iter().map(|prefix| async move {
            let left = expire(&self.redis, &Keys::with_prefix(prefix.clone())).await?;
            let mut settle = TIMERS.call(&[&self.key]);
            settle.arg("settle").arg(prefix).arg(ticket).arg(left);
            self.redis.run(ConnectionKind::Control, &settle).await
        });
        // A name that could not be looked at is due again when its ticket runs out.
        for error in join_all(looks).await.into_iter().filter_map(Result::err) {
            tracing::debug!(%error, "cannot tell whether a name has expired");
        }
        Ok(pause)
    }
}
