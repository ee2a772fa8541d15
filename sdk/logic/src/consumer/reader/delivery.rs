//! The application's side of a reader: it takes records, and acknowledges or fails them.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::{LetterCause, Progress, Shard, StuckRecord};
use rsc_protocol::{Entry, EntryId, ShardIndex, key_preview, truncate_text};

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::types::{CommitStatus, GrantEnd};
use crate::consumer::window::AckHandle;
use crate::limits::{BATCH_ATTEMPTS, STUCK_AFTER};

impl Reader {
    /// Whether to call [`Self::take`]. It stays false while the reader waits for an ownership check.
    pub fn has_work(&self, now: Duration) -> bool {
        self.can_take(now) && (self.ownership.is_valid(now) || !self.wants_ownership_check)
    }

    /// Delivers up to `most` records of one key queue, each with its attempt. Call it at the moment that the
    /// application gets them, because from then on a revoke waits for the handle.
    pub fn take(
        &mut self,
        now: Duration,
        most: usize,
        deliver: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<AckHandle> {
        self.advance(now);
        if !self.can_take(now) {
            return None;
        }
        self.wants_ownership_check |= self.ownership.expires_soon(now);
        if self.ownership.is_valid(now) { self.take_ready(now, most, deliver) } else { None }
    }

    /// Whether a record is ready for the application, ownership aside.
    fn can_take(&self, now: Duration) -> bool {
        let open = match &self.retries.counts {
            Some(counts) if !counts.is_idle() => counts.is_ready(),
            _ => self.window.can_take(now),
        };
        open && !self.revoked && self.end.is_none()
    }

    fn take_ready(
        &mut self,
        now: Duration,
        most: usize,
        mut deliver: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<AckHandle> {
        let Retries { counts, given_up, unbatched_through, .. } = &mut self.retries;
        // A batch must not include a record that is given up.
        let unbatched = self
            .window
            .peek(now)
            .is_some_and(|id| id <= *unbatched_through || given_up.range(id..).next().is_some());
        let count = if unbatched { 1 } else { most };
        let Some(counts) = counts else { return self.window.take(now, count, deliver) };
        if let Some((handle, entry)) = counts.deliver(now, most) {
            deliver(&entry, counts.count(entry.id));
            return Some(handle);
        }
        self.window.take(now, count, |entry, _| deliver(entry, counts.count(entry.id).saturating_add(1)))
    }

    /// The application gives up a record in progress. That takes effect when its handle comes back.
    pub fn give_up(&mut self, id: EntryId, attempts: u32, reason: &str) {
        if self.window.find(id).is_some_and(|record| record.in_progress) {
            self.mark_given_up(id, LetterCause::Handler, attempts, reason);
        }
    }

    /// The handle's records were handled, except for any that were given up.
    pub fn ack(&mut self, now: Duration, handle: AckHandle) {
        let given_up = self.is_given_up(&handle);
        if let Some(counts) = &mut self.retries.counts {
            self.window.ids(&handle).for_each(|id| counts.finish(now, id, !given_up));
        }
        if given_up {
            self.park(handle)
        } else {
            self.window.ack(handle)
        }
        self.advance(now);
    }

    /// [`Self::fail_with`], where no cause is known.
    pub fn fail(&mut self, now: Duration, handle: AckHandle) {
        self.fail_with(now, handle, "it was not acknowledged");
    }

    /// The handle's records failed. They come again after a pause, before any later record of their key. The
    /// failure of a batch, or one during a revoke, counts toward no attempt limit.
    pub fn fail_with(&mut self, now: Duration, handle: AckHandle, error: &str) {
        self.window.mark_returned(&handle, Some(truncate_text(error)));
        let last = self.window.ids(&handle).last();
        match (last, &mut self.retries.counts) {
            (Some(id), Some(counts)) if handle.is_single() => {
                if let Some(attempts) = counts.failed(now, id, self.revoked) {
                    self.mark_given_up(id, LetterCause::AttemptLimit, attempts, error);
                }
            }
            (Some(id), counts)
                if !handle.is_single() && (counts.is_some() || handle.attempt() >= BATCH_ATTEMPTS) =>
            {
                self.retries.unbatched_through = self.retries.unbatched_through.max(id);
            }
            _ => {}
        }
        if handle.is_single() && self.is_given_up(&handle) {
            self.park(handle);
        } else {
            let at = now.saturating_add(
                self.retry_backoff.delay_with_light_jitter(handle.attempt() - 1, &mut self.rng),
            );
            self.window.retry(handle, at);
        }
        self.advance(now);
    }

    /// Delivers nothing more, and releases the grant once the records in progress have come back.
    pub fn revoke(&mut self) {
        self.revoked = true;
        self.release_held();
        self.check_end();
    }

    /// What became of the acknowledgement at an [`AckHandle::index`]. Asking makes its commit urgent.
    pub fn commit_status(&mut self, index: u64) -> CommitStatus {
        self.commits.await_index(index);
        match self.end {
            _ if self.origin.is_none_or(|origin| index < origin) => CommitStatus::Abandoned,
            _ if self.commits.covers(index) => CommitStatus::Committed,
            Some(GrantEnd::Released) => CommitStatus::Committed,
            Some(GrantEnd::Lost) => CommitStatus::Abandoned,
            None => CommitStatus::Pending,
        }
    }

    /// The handles that have not come back.
    pub fn in_progress(&self) -> usize {
        self.window.in_progress()
    }

    /// What a heartbeat reports for this reader.
    pub fn progress(&self, now: Duration, shard_index: ShardIndex) -> Progress {
        let records = self.window.records();
        let acked = Some(self.window.prefix().id).filter(|&id| id > EntryId::ZERO);
        let given = records.iter().filter(|record| record.attempts > 0);
        Progress {
            shard: Shard { shard_index },
            stream_key: None,
            last_delivered_id: given
                .clone()
                .next_back()
                .map(|record| record.id)
                .or(acked)
                .map(|id| id.to_string()),
            last_acked_id: acked.map(|id| id.to_string()),
            pending_count: Some(given.filter(|record| record.entry.is_some()).count() as i64),
            stuck: self.stuck(now),
            keys: None,
            load: None,
        }
    }

    fn stuck(&self, now: Duration) -> Option<StuckRecord> {
        let Retries { given_up, full_until, counts, .. } = &self.retries;
        // A suspect that waits for the isolation lock is not stuck: another shard's record is.
        let waiting = counts.as_ref().and_then(DeliveryCounts::waiting);
        let record = self
            .window
            .records()
            .front()
            .filter(|record| record.attempts > 0 && Some(record.id) != waiting)?;
        let (reason, age) =
            (given_up.get(&record.id).and_then(Option::as_ref), now.saturating_sub(record.since));
        let error = match reason.filter(|_| full_until.is_some()) {
            Some(reason) => {
                Some(format!("the group's dead letters are full, so redrive or purge some; {}", reason.error))
            }
            None => record.error.as_deref().map(String::from),
        };
        (error.is_some() || age >= STUCK_AFTER).then(|| StuckRecord {
            record_id: record.id,
            key: record.entry.as_ref().and_then(|entry| entry.record.key.as_deref()).map(key_preview),
            attempts: record.attempts.max(counts.as_ref().map_or(0, |counts| counts.count(record.id))),
            for_ms: age.as_millis() as u64,
            error,
            retry_in_ms: None,
        })
    }
}
