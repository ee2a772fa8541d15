//! Lets one caller at a time, in all processes, load what a cache lacks.
//!
//! The lease is in Redis, and is renewed for as long as its holder waits for the load. Of the others, one in
//! each process watches Redis and the rest wait for that one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::limits::{LOAD_LEASE, LOAD_POLL_BACKOFF};
use crate::lock;
use crate::log::Log;
use crate::{Error, Result};

/// Something that can be loaded.
pub(super) trait Subject: Clone + Send + Sync + 'static {
    fn log(&self) -> &Log;
    /// Tells it from the others of its cache.
    fn id(&self) -> &[u8];
    /// Tries `claim`, `renew` or `release` once. A claim gives `cached`, `busy` or the lease's stamp.
    fn ask(&self, verb: &str, holder: &str) -> impl Future<Output = Result<Option<String>>> + Send;
}

/// What has come of a load that callers wait for.
#[derive(Debug, Clone, Copy, Default)]
struct News {
    /// Whether there is now something to read.
    filled: bool,
    /// When the last load began that found nothing.
    empty_at: Option<Instant>,
}

impl News {
    /// A load that began after a call did is as good as that call's own. An earlier one may be out of date.
    fn ends(&self, called: Instant) -> Option<Claim> {
        let empty = self.empty_at.is_some_and(|began| began > called);
        self.filled.then_some(Claim::Cached).or(empty.then_some(Claim::Nothing))
    }
}

enum Claim {
    /// The cache is worth another look.
    Cached,
    /// Another caller's load found nothing, and left no trace in Redis.
    Nothing,
    Granted(Lease),
}

/// The loads that callers of one handle wait for.
#[derive(Debug, Clone, Default)]
pub(super) struct Loads(Arc<Mutex<HashMap<Vec<u8>, watch::Sender<News>>>>);

/// The duty to watch a load for the process, and then to make it if it falls to this process.
struct Watcher {
    loads: Loads,
    id: Vec<u8>,
    news: watch::Sender<News>,
}

impl Watcher {
    fn report_filled(&self) {
        self.news.send_modify(|news| news.filled = true);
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
    loads: Loads,
    id: Vec<u8>,
    began: Instant,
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
            Err(error) => rsc_redis::warning!(%error, name = ?log.name(), "cannot cache what was loaded"),
        }
    }

    /// Ends it with nothing to store. Those who wait here are told, or each would load in its turn.
    pub(super) fn found_nothing(self) {
        if let Some(news) = lock(&self.loads.0).get(&self.id) {
            news.send_modify(|news| news.empty_at = news.empty_at.max(Some(self.began)));
        }
    }
}

impl Loads {
    /// What `find` finds, if need be after another's load, or else the right to load it. The default of `T`
    /// stands for a load that found nothing.
    pub(super) async fn find_or_claim<T: Default, F: Future<Output = Result<Option<T>>>>(
        &self,
        subject: &impl Subject,
        find: impl Fn() -> F,
    ) -> Result<Result<T, Lease>> {
        let called = Instant::now();
        loop {
            if let Some(found) = find().await? {
                return Ok(Ok(found));
            }
            match self.claim(subject, called).await? {
                Claim::Cached => {}
                Claim::Nothing => return Ok(Ok(T::default())),
                Claim::Granted(lease) => return Ok(Err(lease)),
            }
        }
    }

    /// Waits until the load falls to the caller, or is no longer needed.
    async fn claim(&self, subject: &impl Subject, called: Instant) -> Result<Claim> {
        let (log, toolkit) = (subject.log(), subject.log().toolkit());
        let holder = format!("{}.{}", toolkit.origin(), toolkit.next_number());
        let deadline = called + toolkit.0.timeout;
        let too_long = || Error::StillLoading(log.name().to_owned());
        let (mut watcher, mut backoff) = (None::<Watcher>, LOAD_POLL_BACKOFF);
        loop {
            // Before the claim, so that a caller that is cancelled while it is on its way releases it too.
            let (ended, end) = oneshot::channel();
            tokio::spawn(keep(subject.clone(), holder.clone(), end));
            let answer = toolkit.persist(|| subject.ask("claim", &holder)).await?;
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
                    return Ok(Claim::Granted(Lease {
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
                    Ok(duty) => watcher = Some(duty),
                    Err(mut other) => {
                        let news =
                            timeout_at(deadline, other.wait_for(|news| news.ends(called).is_some())).await;
                        if let Some(claim) =
                            news.map_err(|_| too_long())?.ok().and_then(|news| news.ends(called))
                        {
                            return Ok(claim);
                        }
                    }
                }
            }
            sleep(backoff.next_jittered()).await;
            if let Some(claim) = watcher.as_ref().and_then(|watcher| watcher.news.borrow().ends(called)) {
                return Ok(claim);
            }
        }
    }

    fn watch(&self, id: &[u8]) -> Result<Watcher, watch::Receiver<News>> {
        match lock(&self.0).entry(id.to_vec()) {
            Entry::Occupied(other) => Err(other.get().subscribe()),
            Entry::Vacant(place) => {
                let news = place.insert(watch::Sender::default()).clone();
                Ok(Watcher { loads: self.clone(), id: id.to_vec(), news })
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
