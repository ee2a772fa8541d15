//! Lets one caller at a time, in all processes, load what a cache lacks.
//!
//! The lease is in Redis, and is renewed for as long as its holder waits for the load. Of the others, one in
//! each process watches Redis and the rest wait for that one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use rsc_shard::connection::Backoff;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::limits::{LOAD_LEASE, LOAD_POLL};
use crate::log::Log;
use crate::{Error, Result, lock};

/// Something that can be loaded.
pub(super) trait Subject: Clone + Send + Sync + 'static {
    fn log(&self) -> &Log;
    /// Tells it from the others of its cache.
    fn id(&self) -> &[u8];
    /// Tries `claim`, `renew` or `release` once. A claim gives `cached`, `busy` or the lease's stamp.
    fn ask(&self, verb: &str, holder: &str) -> impl Future<Output = Result<Option<String>>> + Send;
}

/// The loads that callers of one handle wait for. Each ends with whether there is now something to read.
#[derive(Debug, Default)]
pub(super) struct Loads(Arc<Mutex<HashMap<Vec<u8>, watch::Receiver<bool>>>>);

/// The duty to watch a load for the process, and then to make it if it falls to this process.
struct Watcher {
    loads: Loads,
    id: Vec<u8>,
    filled: watch::Sender<bool>,
}

impl Watcher {
    fn report_filled(&self) {
        self.filled.send_replace(true);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        lock(&self.loads.0).remove(&self.id);
    }
}

/// The right to load. Dropping it hands that on at once.
pub(super) struct Lease {
    pub holder: String,
    /// Tells this lease from a later one with the same holder.
    pub stamp: String,
    ended: oneshot::Sender<()>,
    watcher: Option<Watcher>,
}

impl Lease {
    /// Ends it after an attempt to store what was loaded. The caller has that either way, so a failure is
    /// only logged.
    pub(super) fn end(self, log: &Log, stored: Result<()>) {
        match stored {
            Ok(()) => {
                self.watcher.inspect(Watcher::report_filled);
                _ = self.ended.send(());
            }
            Err(error) => tracing::warn!(%error, name = ?log.name(), "cannot cache what was loaded"),
        }
    }
}

impl Loads {
    /// What `find` finds, if need be after another's load, or else the right to load it.
    pub(super) async fn find_or_claim<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        subject: &impl Subject,
        find: impl Fn() -> F,
    ) -> Result<Result<T, Lease>> {
        let deadline = Instant::now() + subject.log().toolkit().0.timeout;
        loop {
            if let Some(found) = find().await? {
                return Ok(Ok(found));
            }
            if let Some(lease) = self.claim(subject, deadline).await? {
                return Ok(Err(lease));
            }
        }
    }

    /// Waits until the load falls to the caller, or gives `None` once the cache is worth another look.
    async fn claim(&self, subject: &impl Subject, deadline: Instant) -> Result<Option<Lease>> {
        let (log, toolkit) = (subject.log(), subject.log().toolkit());
        let holder = format!("{}.{}", toolkit.origin(), toolkit.next_number());
        let too_long = || Error::StillLoading(log.name().to_owned());
        let (mut watcher, mut pauses) = (None::<Watcher>, Backoff::new(LOAD_POLL));
        loop {
            let answer = toolkit.persist(|| subject.ask("claim", &holder)).await?;
            let answer = answer.ok_or_else(|| Error::malformed("lease"))?;
            match answer.as_str() {
                "cached" => {
                    watcher.inspect(Watcher::report_filled);
                    return Ok(None);
                }
                "busy" if Instant::now() >= deadline => return Err(too_long()),
                "busy" => {}
                _ => {
                    let (ended, end) = oneshot::channel();
                    tokio::spawn(keep(subject.clone(), holder.clone(), end));
                    return Ok(Some(Lease { holder, stamp: answer, ended, watcher }));
                }
            }
            while watcher.is_none() {
                match self.watch(subject.id()) {
                    Ok(duty) => watcher = Some(duty),
                    Err(mut other) => {
                        let filled = timeout_at(deadline, other.wait_for(|filled| *filled)).await;
                        if filled.map_err(|_| too_long())?.is_ok() {
                            return Ok(None);
                        }
                    }
                }
            }
            sleep(pauses.next()).await;
        }
    }

    fn watch(&self, id: &[u8]) -> Result<Watcher, watch::Receiver<bool>> {
        match lock(&self.0).entry(id.to_vec()) {
            Entry::Occupied(other) => Err(other.get().clone()),
            Entry::Vacant(place) => {
                let (filled, seen) = watch::channel(false);
                place.insert(seen);
                Ok(Watcher { loads: Self(self.0.clone()), id: id.to_vec(), filled })
            }
        }
    }
}

/// Renews a lease until it ends, and releases it if it was dropped. Its expiry covers a call that fails.
async fn keep(subject: impl Subject, holder: String, mut end: oneshot::Receiver<()>) {
    loop {
        match timeout(LOAD_LEASE / 5, &mut end).await {
            Err(_) => drop(subject.ask("renew", &holder).await),
            Ok(Err(_)) => return drop(subject.ask("release", &holder).await),
            Ok(Ok(())) => return,
        }
    }
}
