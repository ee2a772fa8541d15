//! The consume mode that reads records: it sends a reader's requests to Redis and feeds the answers back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::future::Fuse;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rsc_logic::consumer::{Answer, GrantEnd, Reader, ReaderEvent, Request, RequestError, RetryAction};
use rsc_protocol::EntryId;
use rsc_protocol::shard::{
    DeadLetterOutcome, Denied, Notification, StoreDeadLetter, UpdateAttempts, UpdateHeld,
};
use rsc_shard::Shards;
use tokio::time::timeout;

use super::relaying::{RoutingFeed, relay};
use super::shard_reader::{Dispatcher, ShardReader};
use super::shard_task::{ConsumeMode, ShardTask};
use super::shared::{Shared, is_final};
use crate::limits::CANCEL_WAIT;
use crate::message::DataLoss;

/// Held while a record that may have crashed an earlier owner is handled, so that another crash can be blamed on
/// that record alone. A crash ends every consumer in the process, so they all share this lock.
static ISOLATION_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(super) struct ReadMode {
    pub(super) shards: Shards,
    pub(super) dispatcher: Arc<dyn Dispatcher>,
}

impl ConsumeMode for ReadMode {
    const GUARDED: bool = true;

    async fn consume(&self, task: &ShardTask) -> GrantEnd {
        let options = &task.shared.options;
        let mut reader = Reader::new(task.grant.clone(), options.reader(), fastrand::u64(..));
        if let Some(attempts) = options.max_attempts {
            reader = reader.with_attempt_limit(attempts);
        }
        if let Some(input) =
            task.shared.routings.get(&task.shared.stream).filter(|_| !options.outputs.is_empty())
        {
            reader = reader.as_stage(input.replicas());
        }
        let shard = ShardReader::new(
            task.shared.clone(),
            task.grant.shard.incarnation,
            task.lease.clone(),
            reader,
            self.dispatcher.clone(),
        );
        task.handle.shard.get_or_init(|| Arc::downgrade(&shard));
        let driver = Driver { shared: &task.shared, shard: &shard, shards: &self.shards, task };
        let end = driver.drive().await;
        drop(driver);
        if task.shared.stop.is_cancelled() && shard.with_reader(|reader, _| reader.has_waiting_outputs()) {
            rsc_redis::warning!(group = %task.shared.group, shard = %task.lease.key, "committed outputs are not stored yet; the shard's next owner stores them");
        }
        shard.handlers.close();
        let _ = timeout(CANCEL_WAIT, shard.handlers.wait()).await;
        end
    }
}

/// Dropping this closes the reader, so that happens also after a panic or a cancellation.
struct Driver<'a> {
    shared: &'a Shared,
    shard: &'a Arc<ShardReader>,
    shards: &'a Shards,
    task: &'a ShardTask,
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        self.shard.close();
    }
}

impl Driver<'_> {
    async fn drive(&self) -> GrantEnd {
        let mut notifications = self.shards.listen(&self.task.lease.key);
        let (mut calls, mut ages) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut dead_letters, mut attempt_updates) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut held_updates, mut relays) = (FuturesUnordered::new(), FuturesUnordered::new());
        let mut routings = RoutingFeed::default();
        let (mut locking, mut isolation) = (std::pin::pin!(Fuse::terminated()), None);
        let mut revoked = std::pin::pin!(self.task.handle.revoked.cancelled().fuse());
        let mut lost = std::pin::pin!(self.task.handle.lost.cancelled());
        loop {
            let ((events, end), wake_at) = self.shard.poll_reader(|reader, now| {
                reader.share_among(self.shared.grants.load(Ordering::Relaxed));
                while let Some(action) = reader.poll_retry_action(now) {
                    match action {
                        RetryAction::StoreDeadLetter(letter) => {
                            dead_letters.push(self.store_dead_letter(letter))
                        }
                        RetryAction::UpdateAttempts(update) => {
                            attempt_updates.push(self.update_attempts(update))
                        }
                        RetryAction::UpdateHeld(update) => held_updates.push(self.update_held(update)),
                        RetryAction::LockIsolation => locking.set(ISOLATION_LOCK.lock().fuse()),
                        RetryAction::UnlockIsolation => {
                            locking.set(Fuse::terminated());
                            drop(isolation.take());
                        }
                    }
                }
                while let Some((stream, request)) = reader.poll_relay(now) {
                    relays.push(relay(self.shard, self.shards, stream, request));
                }
                calls.extend(
                    std::iter::from_fn(|| reader.poll_request(now)).map(|request| self.call(request)),
                );
                (std::iter::from_fn(|| reader.poll_event()).collect::<Vec<_>>(), reader.end())
            });
            events.into_iter().for_each(|event| self.report(event, &mut routings));
            if let Some(end) = end {
                return end;
            }
            tokio::select! {
                biased;
                () = &mut lost => self.shard.with_reader(|reader, _| reader.lose()),
                () = &mut revoked => {
                    self.shard.with_reader(|reader, _| {
                        if self.shared.stop.is_cancelled() {
                            reader.wait_for_relay(self.shared.options.shutdown_timeout / 2);
                        }
                        reader.revoke();
                    });
                    self.shard.source.revoked.cancel();
                }
                Some(()) = calls.next() => self.shard.answered.notify_waiters(),
                Some(()) = dead_letters.next() => self.shard.answered.notify_waiters(),
                Some(()) = relays.next() => {}
                () = routings.pass_on(self.shard) => {}
                Some(()) = attempt_updates.next() => {}
                Some(()) = held_updates.next() => self.shard.answered.notify_waiters(),
                locked = &mut locking => {
                    isolation = Some(locked);
                    self.shard.with_reader(|reader, _| reader.on_isolation_locked());
                }
                notification = notifications.next() => {
                    // One reading of Redis's clock at a time, in case Redis hangs.
                    let oldest = self.on_notification(notification).filter(|_| ages.is_empty());
                    ages.extend(oldest.map(|oldest| self.record_age(oldest)));
                }
                Some(()) = ages.next() => {}
                () = self.shard.wake_driver.notified() => {}
                () = self.shared.sleep_until(wake_at) => {}
            }
        }
    }

    /// Returns the first record that the reader took from it.
    fn on_notification(&self, notification: Option<Notification>) -> Option<EntryId> {
        self.shard.with_reader(|reader, now| {
            let Some(notification) = notification else {
                reader.on_notification();
                return None;
            };
            let (seen, first) = (reader.seen(), notification.entries.first().map(|entry| entry.id));
            reader.on_notified_records(now, notification);
            first.filter(|_| reader.seen() != seen)
        })
    }

    async fn record_age(&self, oldest: EntryId) {
        if let Ok(redis_ms) = self.shards.time(&self.task.lease.key).await {
            self.shared.metrics.fetched(oldest, redis_ms);
        }
    }

    async fn call(&self, request: Request) {
        match request {
            Request::Claim(claim) => {
                let answer = self.answer(self.shards.claim(&claim).await);
                self.shard.with_reader(|reader, now| reader.on_claimed(now, answer));
            }
            Request::Fetch(fetch) => {
                let answer = self.answer(self.shards.fetch(&fetch).await);
                let oldest = self.shard.with_reader(|reader, now| {
                    let entries = answer.as_ref().map_or(&[][..], |fetched| &fetched.entries);
                    // Those that came with a notification were counted then.
                    let seen = reader.seen().filter(|_| fetch.orphans_through.is_none());
                    let oldest = entries.iter().map(|entry| entry.id).find(|&id| Some(id) > seen);
                    reader.on_fetched(now, answer);
                    oldest
                });
                if let Some(oldest) = oldest {
                    self.record_age(oldest).await;
                }
            }
            Request::Commit(commit) => {
                let answer = self.answer(self.shards.commit(&commit).await);
                self.shard.with_reader(|reader, now| reader.on_committed(now, answer));
            }
        }
    }

    async fn store_dead_letter(&self, letter: StoreDeadLetter) {
        let answer = self.answer(self.shards.store_dead_letter(&letter).await);
        let outcome = match answer {
            Ok(DeadLetterOutcome::Stored(_)) => {
                self.shared.metrics.dead_letters.increment(1);
                Some("a record became a dead letter")
            }
            Ok(DeadLetterOutcome::Full) => {
                Some("the group's dead letters are full, so a record waits; redrive or purge some")
            }
            _ => None,
        };
        if let Some(outcome) = outcome
            && let Some(suppressed) = self.shared.warnings.dead_letter.admit(Instant::now())
        {
            rsc_redis::warning!(group = %self.shared.group, shard = %self.task.lease.key, id = %letter.id, error = ?letter.reason.error, suppressed, "{outcome}");
        }
        self.shard.with_reader(|reader, now| reader.on_dead_letter_stored(now, answer));
    }

    async fn update_attempts(&self, update: UpdateAttempts) {
        let answer = self.answer(self.shards.update_attempts(&update).await);
        self.shard.with_reader(|reader, now| reader.on_attempts_updated(now, answer));
    }

    async fn update_held(&self, update: UpdateHeld) {
        let answer = self.answer(self.shards.update_held(&update).await);
        if let Ok(updated) = &answer {
            self.shared.metrics.held.increment(updated.keys.iter().map(|key| key.added as u64).sum());
            if updated.is_full
                && let Some(suppressed) = self.shared.warnings.held_keys.admit(Instant::now())
            {
                rsc_redis::warning!(group = %self.shared.group, shard = %self.task.lease.key, suppressed, "the group's held keys are full, so failing keys hold up others; retry or give up some");
            }
        }
        self.shard.with_reader(|reader, now| reader.on_held_updated(now, answer));
    }

    fn answer<T>(&self, result: Result<Result<T, Denied>, rsc_redis::Error>) -> Answer<T> {
        let warn = |error: &dyn std::fmt::Display| {
            self.shared.metrics.redis_errors.increment(1);
            if let Some(suppressed) = self.shared.warnings.redis.admit(Instant::now()) {
                rsc_redis::warning!(group = %self.shared.group, shard = %self.task.lease.key, %error, suppressed, "cannot read a shard; trying again");
            }
        };
        match result {
            Ok(Err(Denied::NoGuard)) => {
                warn(&"its guard is missing until the coordinator repairs it");
                Err(RequestError::Denied(Denied::NoGuard))
            }
            Ok(answer) => answer.map_err(RequestError::Denied),
            Err(error) if is_final(&error) => {
                self.shared.fail(error.into());
                Err(RequestError::Unusable)
            }
            Err(error) => {
                warn(&error);
                Err(RequestError::Redis)
            }
        }
    }

    fn report(&self, event: ReaderEvent, routings: &mut RoutingFeed) {
        match event {
            ReaderEvent::Finished => self.task.report_finished(),
            ReaderEvent::LoadChanged => self.task.report_load(),
            ReaderEvent::WantsRouting(stream) => routings.want(self.shard, &stream),
            ReaderEvent::DataLoss(loss) => {
                self.shared.metrics.data_loss.increment(1);
                let loss = DataLoss { lease: self.task.lease.clone(), loss };
                if let Some(suppressed) = self.shared.warnings.data_loss.admit(Instant::now()) {
                    rsc_redis::failure!(group = %self.shared.group, suppressed, "{loss}");
                }
                if let Some(callback) = &self.shared.callbacks.data_loss {
                    callback(loss);
                }
            }
        }
    }
}
