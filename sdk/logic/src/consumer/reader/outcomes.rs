//! What a reader does when a handle comes back: its records are acknowledged, given up, retried or set aside.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::{KEY_PARTS, LetterCause};
use rsc_protocol::limits::MAX_DELAY_MS;
use rsc_protocol::shard::RecordId;
use rsc_protocol::{GroupOrder, truncate_text};

use super::state::Reader;
use crate::consumer::held::Setback;
use crate::consumer::types::Output;
use crate::consumer::window::{AckHandle, Buffered};
use crate::limits::BATCH_ATTEMPTS;

fn delay_of(record: &Buffered) -> Option<Duration> {
    record.trouble()?.delay
}

impl Reader {
    pub(super) fn in_progress_index(&self, id: RecordId) -> Option<u64> {
        self.window.find(id).filter(|&index| self.window.at(index).is_some_and(|record| record.in_progress))
    }

    /// The application gives up a record in progress. That takes effect when its handle comes back.
    pub fn give_up(&mut self, id: RecordId, attempts: u32, reason: &str) {
        if self.in_progress_index(id).is_some() {
            self.mark_given_up(id, LetterCause::Handler, attempts, reason);
        }
    }

    /// The application wants a record in progress again after `delay`, and no later one of its key before. That takes effect
    /// when its handle comes back, unless the record is given up.
    pub fn retry_after(&mut self, id: RecordId, delay: Duration) {
        if let Some(index) = self.in_progress_index(id) {
            self.window.record(index).trouble_mut().delay =
                Some(delay.min(Duration::from_millis(MAX_DELAY_MS)));
            self.retries.has_delays = true;
        }
    }

    fn is_delayed(&self, handle: &AckHandle) -> bool {
        self.retries.has_delays && self.window.of(handle).any(|it| delay_of(it).is_some())
    }

    fn on_returned(&mut self, now: Duration, handle: &mut AckHandle) {
        self.window.resolve(handle);
        let key_part = || {
            let keys = (self.grant.order == GroupOrder::Key).then_some(self.grant.slice.keys)?;
            keys.part_of(self.window.first_of(handle)?.key(), KEY_PARTS)
        };
        self.load.on_returned(now.saturating_sub(handle.started()), handle.count(), key_part);
    }

    /// The handle's records were handled, except for any that were given up or delayed.
    pub fn ack(&mut self, now: Duration, handle: AckHandle) {
        self.ack_with(now, handle, []);
    }

    /// [`Self::ack`] in a stage. The outputs are dropped unless all the handle's records are acknowledged. So a batch of which
    /// some are not comes again, one record at a time.
    pub fn ack_with<'a>(
        &mut self,
        now: Duration,
        mut handle: AckHandle,
        outputs: impl IntoIterator<Item = Output<'a>>,
    ) {
        self.on_returned(now, &mut handle);
        self.held.on_success();
        if self.must_drop_outputs(&handle) {
            self.window.change_each(&handle, |record| _ = record.trouble_mut().delay.get_or_insert_default());
            self.retries.has_delays = true;
        }
        match (self.is_given_up(&handle), self.is_delayed(&handle)) {
            (false, false) => {
                self.keep_outputs(now, &handle, outputs.into_iter());
                self.count_finished(now, &handle, handle.count(), true);
                self.acknowledge(now, handle);
            }
            // Rare enough to be sorted out one record at a time.
            (given_up, delayed) if !handle.is_single() && (given_up && delayed || self.outputs.is_some()) => {
                self.split_batch(handle, Duration::ZERO)
            }
            (true, _) => {
                self.count_finished(now, &handle, handle.count(), false);
                self.park(handle);
            }
            (false, true) => self.ack_undelayed(now, handle),
        }
        self.advance(now);
    }

    /// How many records the application has acknowledged since the last call.
    pub fn take_acknowledged(&mut self) -> u64 {
        std::mem::take(&mut self.acknowledged)
    }

    /// Notes that the handle's first `records` need no further attempt.
    fn count_finished(&mut self, now: Duration, handle: &AckHandle, records: usize, handled: bool) {
        self.acknowledged += records as u64;
        // A stage's record is acknowledged only together with its outputs.
        let may_ack = !handle.has_copies() && self.outputs.is_none();
        if let Some(counts) = &mut self.retries.counts {
            for record in self.window.of(handle).take(records) {
                counts.finish(now, record.id, handled, may_ack);
            }
        }
    }

    /// Acknowledges a handle's records, but for the delayed ones and those that must stay behind them.
    fn ack_undelayed(&mut self, now: Duration, mut handle: AckHandle) {
        while let Some(first) = self.window.first_of(&handle) {
            let (key, is_delayed, is_run) = (first.key(), delay_of(first).is_some(), first.run().is_some());
            // Only here do the records after a delayed one have other keys, and a right to overtake it.
            let is_mixed = self.grant.order == GroupOrder::Key && !is_run;
            if is_mixed && self.held.contains(key) {
                if handle.is_single() {
                    let diverted = self.window.withdraw(handle);
                    return diverted.into_iter().for_each(|index| self.queue_behind(now, index));
                }
                let index = self.window.divert_first(&mut handle);
                self.queue_behind(now, index);
            } else if is_delayed && is_mixed && !handle.is_single() {
                let setback = self.setback(now, &handle, None);
                let diverted = vec![self.window.divert_first(&mut handle)];
                setback
                    .into_iter()
                    .for_each(|it| self.held.on_setback(now, it, diverted.clone(), &mut self.window));
            } else if is_delayed {
                return self.retry(now, handle, None);
            } else {
                self.count_finished(now, &handle, 1, true);
                if handle.is_single() {
                    return self.acknowledge(now, handle);
                }
                self.note_settled(now, &handle, 1);
                self.window.ack_first(&mut handle);
            }
        }
    }

    fn queue_behind(&mut self, now: Duration, index: u64) {
        let record = self.window.record(index);
        record.trouble_mut().delay = None;
        let key = record.key();
        self.held.queue(now, key, index);
    }

    /// [`Self::fail_with`], where no cause is known.
    pub fn fail(&mut self, now: Duration, handle: AckHandle) {
        self.fail_with(now, handle, "it was not acknowledged");
    }

    /// The handle's records failed. They come again after a pause, before any later record of their key. The
    /// failure of a batch, or one during a revoke, counts toward no attempt limit.
    pub fn fail_with(&mut self, now: Duration, mut handle: AckHandle, error: &str) {
        self.on_returned(now, &mut handle);
        let error = truncate_text(error);
        self.window.mark_returned(&handle, Some(error));
        if handle.is_single() {
            self.retry(now, handle, Some(error));
        } else if self.sets_aside(&handle) {
            self.split_batch(handle, Duration::ZERO);
        } else {
            let at = now.saturating_add(self.pause_before(handle.attempt()));
            if self.retries.counts.is_some() || handle.attempt() >= BATCH_ATTEMPTS || self.is_delayed(&handle)
            {
                self.split_batch(handle, at);
            } else {
                self.window.retry(handle, at);
            }
        }
        self.advance(now);
    }

    /// Delivers a batch's records again one at a time, to find the one that fails it.
    pub(super) fn split_batch(&mut self, handle: AckHandle, at: Duration) {
        self.window.change_each(&handle, |record| {
            record.in_progress = false;
            record.trouble_mut().is_unbatched = true;
        });
        self.window.retry(handle, at);
    }

    /// Begins the delays that were asked for in a batch that failed, as each record's turn comes.
    pub(super) fn begin_delays(&mut self, now: Duration) {
        while self.retries.has_delays
            && let Some(index) = self.window.peek(now)
            && self.window.at(index).and_then(delay_of).is_some()
        {
            // The attempt was the batch's.
            self.window.record(index).attempts -= 1;
            let Some(handle) = self.window.take(now, 1, |_| {}) else { return };
            self.retry(now, handle, None);
            self.advance(now);
        }
    }

    fn pause_before(&mut self, failed_attempts: u32) -> Duration {
        self.retry_backoff.delay_with_light_jitter(failed_attempts.saturating_sub(1), &mut self.rng)
    }

    /// Whether the handle's key is held if its first record must come again.
    pub(super) fn sets_aside(&self, handle: &AckHandle) -> bool {
        self.window
            .first_of(handle)
            .is_some_and(|it| self.grant.order == GroupOrder::Key || it.run().is_some())
    }

    /// The handle's first record failed with `error`, or else was delayed.
    fn retry(&mut self, now: Duration, handle: AckHandle, error: Option<&str>) {
        self.window.mark_returned(&handle, None);
        if self.sets_aside(&handle) {
            let setback = self.setback(now, &handle, error);
            return match setback.filter(|_| !self.is_given_up(&handle)) {
                Some(setback) => self.set_aside(now, handle, setback),
                None => self.park(handle),
            };
        }
        let Some(index) = self.window.indexes(&handle).next() else { return self.window.retry(handle, now) };
        let record = self.window.record(index);
        let (id, trouble) = (record.record_id(), record.trouble_mut());
        let delay = trouble.delay.take();
        trouble.delayed_until = delay.map_or(Duration::ZERO, |delay| now + delay);
        trouble.uncounted += u32::from(error.is_none());
        let is_exempt = self.revoked || error.is_none();
        if let Some(attempts) =
            self.retries.counts.as_mut().and_then(|counts| counts.failed(now, id.id, is_exempt))
        {
            self.mark_given_up(id, LetterCause::AttemptLimit, attempts, error.unwrap_or_default());
        }
        self.window.change_each(&handle, |record| record.trouble_mut().delay = None);
        if self.is_given_up(&handle) {
            self.park(handle);
        } else {
            let pause = delay.unwrap_or_else(|| self.pause_before(handle.attempt()));
            self.window.retry(handle, now.saturating_add(pause));
        }
    }

    /// Counts the attempt of a record whose key is held from now on, and gives the record up if that was its last.
    pub(super) fn setback(
        &mut self,
        now: Duration,
        handle: &AckHandle,
        error: Option<&str>,
    ) -> Option<Setback> {
        let index = self.window.indexes(handle).next()?;
        let record = self.window.record(index);
        let (key, id, delivered) = (record.key(), record.record_id(), record.attempts);
        let (delay, uncounted) = (record.trouble_mut().delay.take(), record.trouble_mut().uncounted);
        let is_exempt = self.revoked || error.is_none();
        // The counts have the attempts that ended in a crash.
        let counted =
            self.retries.counts.as_mut().map(|counts| (counts.hand_over(now, id.id), counts.limit()));
        let new = counted.map_or(1, |(attempts, _)| attempts);
        let failures = self.held.failures(key, id).saturating_add(new - u32::from(is_exempt));
        let attempts = if counted.is_some() { uncounted.saturating_add(new) } else { delivered };
        if let Some(error) =
            error.filter(|_| !is_exempt && counted.is_some_and(|(_, limit)| failures >= limit))
        {
            self.mark_given_up(id, LetterCause::AttemptLimit, attempts, error);
        }
        let due = now.saturating_add(delay.unwrap_or_else(|| self.pause_before(failures)));
        let (is_delayed, error) = (delay.is_some(), error.map(Arc::from));
        Some(Setback { key, record: id, attempts, failures, due, is_delayed, error })
    }

    pub(super) fn set_aside(&mut self, now: Duration, handle: AckHandle, setback: Setback) {
        self.window.change_each(&handle, |record| record.trouble_mut().delay = None);
        let diverted = self.window.withdraw(handle);
        self.held.on_setback(now, setback, diverted, &mut self.window);
    }
}
