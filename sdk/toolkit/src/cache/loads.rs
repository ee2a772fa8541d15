//! Prevents cache stampedes: only one caller at a time, across all processes, loads a missing value.
//!
//! The right to load. Dropping it releases it at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use rsc_redis::sync::lock;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::{Error, Result};
use crate::limits::{LOAD_LEASE, LOAD_POLL_BACKOFF};
use crate::log::Log;

/// Something that can be loaded.
pub(super) trait Loadable: Clone + Send + Sync + 'static {
    fn log(&self) -> &Log;
    /// Identifies it within its cache.
    fn id(&self) -> &[u8];
    /// Tries `claim`, `renew` or `release` once. A claim gives `cached`, `busy` or the lease's stamp.
    fn lease_call(&self, verb: &str, holder: &str) -> impl Future<Output = Result<Option<String>>> + Send;
}

/// The progress of a load that callers wait for.
#[derive(Debug, Clone, Copy, Default)]
struct LoadStatus {
    /// Whether there is now something to read.
    filled: bool,
    /// When the last load began that found nothing.
    empty_at: Option<Instant>,
}

impl LoadStatus {
    /// The outcome for a call that began at `called`, if there is one yet. An empty load counts only if it began
    /// after the call, since an earlier one may be out of date.
    fn outcome_for(&self, called: Instant) -> Option<Claim> {
        let empty = self.empty_at.is_some_and(|began| began > called);
        self.filled.then_some(Claim::Cached).or(empty.then_some(Claim::Nothing))
    }
}

enum Claim {
    /// The cache should be read again.
    Cached,
    /// Another caller's load found nothing, and left no trace in Redis.
    Nothing,
    Acquired(LoadLease),
}

/// The loads that callers of one handle wait for.
#[derive(Debug, Clone, Default)]
pub(super) struct Loads(Arc<Mutex<HashMap<Vec<u8>, watch::Sender<LoadStatus>>>>);

/// Held by the one caller in this process that polls Redis for a load, and that loads if it gets the lease.
struct Watcher {
    loads: Loads,
    id: Vec<u8>,
    status: watch::Sender<LoadStatus>,
}

impl Watcher {
    fn report_filled(&self) {
        self.status.send_modify(|status| status.filled = true);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        lock(&self.loads.0).remove(&self.id);
    }
}

/// The right to load. Dropping it hands that on at once.
pub(super) struct LoadLease {
    pub holder: String,
    /// Distinguishes this lease from a later one with the same holder.
    pub stamp: String,
    ended: oneshot::Sender<()>,
    watcher: Option<Watcher>,
    loads: Loads,
    id: Vec<u8>,
    began: Instant,
}

impl LoadLease {
    /// Ends the lease after an attempt to store what was loaded. The caller has the value either way, so a failure is
    /// only logged.
    pub(super) fn end(self, log: &Log, stored: Result<()>) {
        match stored {
            Ok(()) => {
                self.watcher.inspect(Watcher::report_filled);
                _ = self.ended.send(());
            }
            Err(error) => rsc_redis::warning!(%error, name = ?log.name(), "cannot cache what was loaded"),
        }
    }

    /// Ends the lease with nothing to store. The waiters in this process are told, or each would load in turn.
    pub(super) fn found_nothing(self) {
        if let Some(status) = lock(&self.loads.0).get(&self.id) {
            status.send_modify(|status| status.empty_at = status.empty_at.max(Some(self.began)));
        }
    }
}

impl Loads {
    /// Returns what `find` finds, waiting for another caller's load if there is one, or else the lease to load it.
    /// The default of `T` stands for a load that found nothing.
    pub(super) async fn find_or_claim<T: Default, F: Future<Output = Result<Option<T>>>>(
        &self,
        subject: &impl Loadable,
        find: impl Fn() -> F,
    ) -> Result<Result<T, LoadLease>> {
        let called = Instant::now();
        loop {
            if let Some(found) = find().await? {
                return Ok(Ok(found));
            }
            match self.claim(subject, called).await? {
                Claim::Cached => {}
                Claim::Nothing => return Ok(Ok(T::default())),
                Claim::Acquired(lease) => return Ok(Err(lease)),
            }
        }
    }

    /// Waits until this caller gets the lease, or the load is no longer needed.
    async fn claim(&self, subject: &impl Loadable, called: Instant) -> Result<Claim> {
        let (log, namespace) = (subject.log(), subject.log().namespace());
        let holder = format!("{}.{}", namespace.origin, namespace.next_number());
        let deadline = called + namespace.timeout;
        let too_long = || Error::StillLoading(log.name().to_owned());
        let (mut watcher, mut backoff) = (None::<Watcher>, LOAD_POLL_BACKOFF);
        loop {
            // Spawned before the claim, so that the lease is also released if the caller is cancelled while the claim
            // is in flight.
            let (ended, end) = oneshot::channel();
            tokio::spawn(keep_alive(subject.clone(), holder.clone(), end));
            let answer = namespace.retry(|| subject.lease_call("claim", &holder)).await?;
            let answer = answer.ok_or_else(|| Error::malformed("lease"))?;
            match answer.as_str() {
                "cached" => {
                    _ = ended.send(());
                    watcher.inspect(Watcher::report_filled);
                    return Ok(Claim::Cached);
                }
                "busy" if Instant::now() >= deadline => return Err(too_long()),
                "busy" => _ = ended.send(()),
                _ => {
                    let (loads, id, began) = (self.clone(), subject.id().to_vec(), Instant::now());
                    return Ok(Claim::Acquired(LoadLease {
                        holder,
                        stamp: answer,
                        ended,
                        watcher,
                        loads,
                        id,
                        began,
                    }));
                }
            }
            while watcher.is_none() {
                match self.watch(subject.id()) {
                    Ok(created) => watcher = Some(created),
                    Err(mut other) => {
                        let status = timeout_at(
                            deadline,
                            other.wait_for(|status| status.outcome_for(called).is_some()),
                        )
                        .await;
                        if let Some(claim) =
                            status.map_err(|_| too_long())?.ok().and_then(|status| status.outcome_for(called))
                        {
                            return Ok(claim);
                        }
                    }
                }
            }
            sleep(backoff.next_jittered()).await;
            if let Some(claim) =
                watcher.as_ref().and_then(|watcher| watcher.status.borrow().outcome_for(called))
            {
                return Ok(claim);
            }
        }
    }

    fn watch(&self, id: &[u8]) -> Result<Watcher, watch::Receiver<LoadStatus>> {
        match lock(&self.0).entry(id.to_vec()) {
            Entry::Occupied(other) => Err(other.get().subscribe()),
            Entry::Vacant(vacant) => {
                let status = vacant.insert(watch::Sender::default()).clone();
                Ok(Watcher { loads: self.clone(), id: id.to_vec(), status })
            }
        }
    }
}

/// Renews a lease until it ends, and releases it if it was dropped. If the release fails, the lease expires.
async fn keep_alive(subject: impl Loadable, holder: String, mut end: oneshot::Receiver<()>) {
    loop {
        match timeout(LOAD_LEASE / 5, &mut end).await {
            Err(_) => drop(subject.lease_call("renew", &holder).await),
            Ok(Err(_)) => return drop(subject.lease_call("release", &holder).await),
            Ok(Ok(())) => return,
        }
    }
}
