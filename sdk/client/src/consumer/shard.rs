//! Drives one grant's [`Reader`] against Redis, and lets the application take records from it.
//!
//! There is no queue between the reader and the application. A record is taken, under the reader's lock,
//! at the moment that it is handed over, so what was not handed over is not in hand.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::Fuse;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rsc_logic::consumer::{Answer, Durability, End, Errand, Failure, Reader, ReaderEvent, Request, Ticket};
use rsc_protocol::Entry;
use rsc_protocol::shard::{Buried, Bury, Denied, Tally};
use rsc_shard::{ErrorKind, Shards};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bounds::CANCEL_WAIT;
use super::run::Run;
use super::tenure::{Form, Tenure};
use super::{DataLoss, Message, ShardLease};

/// Held while a record that may have crashed a process is handled. A crash ends all consumers of the process,
/// so they share it.
static DOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Where records go.
pub(super) trait Outlet: Send + Sync + 'static {
    /// `shard` has records. It is not offered again until [`Shard::accept_offer`] was called.
    fn offer(self: Arc<Self>, shard: &Arc<Shard>);
}

/// The form of a consumer that reads records.
pub(super) struct Reading {
    pub(super) shards: Shards,
    pub(super) outlet: Arc<dyn Outlet>,
}

pub(super) struct Shard {
    pub(super) run: Arc<Run>,
    pub(super) lease: Arc<ShardLease>,
    outlet: Arc<dyn Outlet>,
    state: Mutex<State>,
    driver: Notify,
    answered: Notify,
    handlers: TaskTracker,
    /// Follows the reader's own revoke.
    pub(super) revoked: CancellationToken,
    over: CancellationToken,
}

struct State {
    reader: Reader,
    /// When the driver will next poll the reader unasked.
    alarm: Duration,
    offered: bool,
    /// Acknowledged records that the metrics do not have yet.
    uncounted: u64,
}

impl Shard {
    /// Changes the state, and then wakes only whom that concerns.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.run.now();
        let result = change(&mut state, now);
        let rouse =
            state.reader.end().is_some() || state.reader.wake_at(now).is_some_and(|at| at < state.alarm);
        if rouse {
            state.alarm = Duration::ZERO;
        }
        let offer = !state.offered && state.reader.has_work(now);
        state.offered |= offer;
        drop(state);
        if rouse {
            self.driver.notify_one();
        }
        if offer {
            self.outlet.clone().offer(self);
        }
        result
    }

    pub(super) fn with_reader<T>(self: &Arc<Self>, change: impl FnOnce(&mut Reader, Duration) -> T) -> T {
        self.update(|state, now| change(&mut state.reader, now))
    }

    /// [`Self::with_reader`] for a `change` that acknowledges `records`.
    pub(super) fn acknowledging<T>(
        self: &Arc<Self>,
        records: usize,
        change: impl FnOnce(&mut Reader, Duration) -> T,
    ) -> T {
        self.update(|state, now| {
            state.uncounted += records as u64;
            change(&mut state.reader, now)
        })
    }

    fn count(&self, uncounted: &mut u64) {
        if *uncounted > 0 {
            self.run.metrics.acknowledged.increment(std::mem::take(uncounted));
        }
    }

    pub(super) fn accept_offer<T>(self: &Arc<Self>, take: impl FnOnce(&mut Reader, Duration) -> T) -> T {
        self.update(|state, now| {
            state.offered = false;
            take(&mut state.reader, now)
        })
    }

    pub(super) fn message(self: &Arc<Self>, entry: &Arc<Entry>, attempt: u32) -> Message {
        Message { entry: entry.clone(), lease: self.lease.clone(), attempt, source: Arc::downgrade(self) }
    }

    pub(super) fn take_one(
        self: &Arc<Self>,
        reader: &mut Reader,
        now: Duration,
    ) -> Option<(Ticket, Message)> {
        let mut taken = None;
        let ticket = reader.take(now, 1, |entry, attempt| {
            taken = Some(self.message(entry, attempt));
        });
        ticket.zip(taken)
    }

    /// Runs a handler's task until it ends or the grant does.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.handlers.spawn(self.over.clone().run_until_cancelled_owned(task));
    }

    /// Waits until the acknowledgement at `place` is committed, or never will be.
    pub(super) async fn is_committed(self: &Arc<Self>, place: u64) -> bool {
        loop {
            let answered = self.answered.notified();
            match self.with_reader(|reader, _| reader.durability(place)) {
                Durability::Pending => answered.await,
                known => return known == Durability::Committed,
            }
        }
    }

    async fn drive(self: &Arc<Self>, shards: &Shards, tenure: &Tenure) -> End {
        let mut bell = shards.watch(&self.lease.key);
        let mut calls = FuturesUnordered::new();
        let (mut buries, mut tallies) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut queue, mut dock) = (std::pin::pin!(Fuse::terminated()), None);
        let mut revoked = std::pin::pin!(tenure.signals.revoked.cancelled().fuse());
        let mut lost = std::pin::pin!(tenure.signals.lost.cancelled());
        loop {
            let (events, end, alarm) = self.update(|State { reader, alarm, uncounted, .. }, now| {
                self.count(uncounted);
                reader.share_among(self.run.grants.load(Ordering::Relaxed));
                while let Some(errand) = reader.poll_errand(now) {
                    match errand {
                        Errand::Bury(bury) => buries.push(self.bury(shards, bury)),
                        Errand::Tally(tally) => tallies.push(self.tally(shards, tally)),
                        Errand::Enter => queue.set(DOCK.lock().fuse()),
                        Errand::Leave => {
                            queue.set(Fuse::terminated());
                            drop(dock.take());
                        }
                    }
                }
                calls.extend(
                    std::iter::from_fn(|| reader.poll_request(now)).map(|request| self.call(shards, request)),
                );
                let wake_at = reader.wake_at(now);
                *alarm = wake_at.unwrap_or(Duration::MAX);
                (std::iter::from_fn(|| reader.poll_event()).collect::<Vec<_>>(), reader.end(), wake_at)
            });
            events.into_iter().for_each(|event| self.report(event, tenure));
            if let Some(end) = end {
                return end;
            }
            tokio::select! {
                biased;
                () = &mut lost => self.with_reader(|reader, _| reader.lose()),
                () = &mut revoked => {
                    self.with_reader(|reader, _| reader.revoke());
                    self.revoked.cancel();
                }
                Some(()) = calls.next() => self.answered.notify_waiters(),
                Some(()) = buries.next() => {}
                Some(()) = tallies.next() => {}
                entered = &mut queue => {
                    dock = Some(entered);
                    self.with_reader(|reader, _| reader.on_entered());
                }
                () = bell.rung() => self.with_reader(|reader, _| reader.ring()),
                () = self.driver.notified() => {}
                () = self.run.sleep_until(alarm) => {}
            }
        }
    }

    async fn call(self: &Arc<Self>, shards: &Shards, request: Request) {
        match request {
            Request::Claim(claim) => {
                let answer = self.answer(shards.claim(&claim).await);
                self.with_reader(|reader, now| reader.on_claimed(now, answer));
            }
            Request::Fetch(fetch) => {
                let answer = self.answer(shards.fetch(&fetch).await);
                let oldest = answer.as_ref().ok().and_then(|fetched| Some(fetched.entries.first()?.id));
                self.with_reader(|reader, now| reader.on_fetched(now, answer));
                if let Some(oldest) = oldest
                    && let Ok(redis_ms) = shards.time(&self.lease.key).await
                {
                    self.run.metrics.fetched(oldest, redis_ms);
                }
            }
            Request::Commit(commit) => {
                let answer = self.answer(shards.commit(&commit).await);
                self.with_reader(|reader, now| reader.on_committed(now, answer));
            }
        }
    }

    async fn bury(self: &Arc<Self>, shards: &Shards, bury: Bury) {
        let answer = self.answer(shards.bury(&bury).await);
        let outcome = match answer {
            Ok(Buried::Stored(_)) => {
                self.run.metrics.dead_letters.increment(1);
                Some("a record became a dead letter")
            }
            Ok(Buried::Full) => {
                Some("the group's dead letters are full, so a record waits; redrive or purge some")
            }
            _ => None,
        };
        if let Some(outcome) = outcome
            && let Some(suppressed) = self.run.letter_warnings.admit()
        {
            rsc_shard::warning!(group = %self.run.group, shard = %self.lease.key, id = %bury.id, error = ?bury.verdict.error, suppressed, "{outcome}");
        }
        self.with_reader(|reader, now| reader.on_buried(now, answer));
    }

    async fn tally(self: &Arc<Self>, shards: &Shards, tally: Tally) {
        let answer = self.answer(shards.tally(&tally).await);
        self.with_reader(|reader, now| reader.on_tallied(now, answer));
    }

    fn answer<T>(&self, result: Result<Result<T, Denied>, rsc_shard::Error>) -> Answer<T> {
        use ErrorKind::{Auth, Invalid, Permission, Tls, Unsupported};
        let warn = |error: &dyn std::fmt::Display| {
            self.run.metrics.redis_errors.increment(1);
            if let Some(suppressed) = self.run.redis_warnings.admit() {
                rsc_shard::warning!(group = %self.run.group, shard = %self.lease.key, %error, suppressed, "cannot read a shard; trying again");
            }
        };
        match result {
            Ok(Err(Denied::NoGuard)) => {
                warn(&"its guard is missing until the coordinator repairs it");
                Err(Failure::Denied(Denied::NoGuard))
            }
            Ok(answer) => answer.map_err(Failure::Denied),
            Err(error) if matches!(error.kind(), Auth | Permission | Tls | Invalid | Unsupported) => {
                self.run.fail(error.into());
                Err(Failure::Unusable)
            }
            Err(error) => {
                warn(&error);
                Err(Failure::Redis)
            }
        }
    }

    fn report(&self, event: ReaderEvent, tenure: &Tenure) {
        match event {
            ReaderEvent::Finished => tenure.report_finished(),
            ReaderEvent::DataLoss(loss) => {
                self.run.metrics.data_loss.increment(1);
                let loss = DataLoss { lease: ShardLease::clone(&self.lease), loss };
                if let Some(suppressed) = self.run.loss_warnings.admit() {
                    rsc_shard::failure!(group = %self.run.group, suppressed, "{loss}");
                }
                if let Some(callback) = &self.run.callbacks.data_loss {
                    callback(loss);
                }
            }
        }
    }
}

/// Ends a shard's work however its driver ends, by a panic or by being dropped too.
struct Closer(Arc<Shard>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.update(|state, _| {
            state.reader.lose();
            self.0.count(&mut state.uncounted);
        });
        self.0.over.cancel();
        self.0.revoked.cancel();
        self.0.answered.notify_waiters();
    }
}

impl Form for Reading {
    const GUARDED: bool = true;

    async fn hold(&self, tenure: &Tenure) -> End {
        let mut reader = Reader::new(tenure.grant.clone(), tenure.run.options.reader(), fastrand::u64(..));
        if let Some(attempts) = tenure.run.options.max_attempts {
            reader = reader.with_attempt_limit(attempts);
        }
        let shard = Arc::new(Shard {
            run: tenure.run.clone(),
            lease: tenure.lease.clone(),
            outlet: self.outlet.clone(),
            state: Mutex::new(State { reader, alarm: Duration::ZERO, offered: false, uncounted: 0 }),
            driver: Notify::new(),
            answered: Notify::new(),
            handlers: TaskTracker::new(),
            revoked: CancellationToken::new(),
            over: CancellationToken::new(),
        });
        tenure.signals.shard.get_or_init(|| Arc::downgrade(&shard));
        let closer = Closer(shard.clone());
        let end = shard.drive(&self.shards, tenure).await;
        drop(closer);
        shard.handlers.close();
        let _ = timeout(CANCEL_WAIT, shard.handlers.wait()).await;
        end
    }
}
