//! What a reader's heartbeats say of it: how far it is, what holds it up, and how busy it is.

use std::time::Duration;

use rsc_protocol::http::{Progress, Shard, StuckRecord};
use rsc_protocol::{EntryId, GroupOrder, key_preview, truncate_text};

use super::given_up::no_room_for_letter;
use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::held::Pause;
use crate::consumer::load::Supply;
use crate::consumer::types::ReaderEvent;
use crate::limits::STUCK_AFTER;

impl Reader {
    /// What a heartbeat reports for this reader.
    pub fn progress(&mut self, now: Duration) -> Progress {
        self.sample_load(now);
        let records = self.window.records();
        let acked = Some(self.window.prefix().id).filter(|&id| id > EntryId::ZERO);
        let given = records.iter().filter(|record| record.attempts > 0);
        let slice = self.grant.slice;
        Progress {
            shard: Shard { shard_index: slice.shard },
            keys: (self.grant.order == GroupOrder::Key).then_some(slice.keys),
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
            load: self.load.load(now, self.supply()),
        }
    }

    fn supply(&self) -> Supply<'_> {
        let window = &self.window;
        let has_more = self.more && !self.fetcher.is_at_cut();
        let is_stuck =
            window.next_retry().is_some_and(|at| at > Duration::ZERO) || self.outboxes.is_any_full();
        let waiting = window.waiting();
        Supply {
            window,
            waiting: if is_stuck { 0 } else { waiting },
            is_settled: self.has_read_all() || self.origin.is_some() && !self.fetcher.has_room(window),
            has_more,
        }
    }

    pub(super) fn sample_load(&mut self, now: Duration) {
        let mut load = std::mem::take(&mut self.load);
        if load.sample(now, self.supply()) && self.grant.order == GroupOrder::Key && !self.revoked {
            self.events.push_back(ReaderEvent::LoadChanged);
        }
        self.load = load;
    }

    fn stuck(&self, now: Duration) -> Option<StuckRecord> {
        let by_shard = self.grant.order == GroupOrder::Shard;
        let stuck = self.blocked_output(now).or_else(|| self.stuck_in_window(now));
        stuck.or_else(|| self.held.oldest_setback(now).filter(|_| by_shard))
    }

    fn blocked_output(&self, now: Duration) -> Option<StuckRecord> {
        let (error, age) = self.output_blocker(now)?;
        Some(StuckRecord {
            record_id: self.window.prefix().id,
            key: None,
            attempts: 0,
            for_ms: age.as_millis() as u64,
            error: Some(truncate_text(&error).into()),
            retry_in_ms: None,
            held_keys_full: false,
            output_blocked: true,
        })
    }

    fn stuck_in_window(&self, now: Duration) -> Option<StuckRecord> {
        let Retries { given_up, full_until, counts, .. } = &self.retries;
        // A suspect that waits for the isolation lock is not stuck: another shard's record is.
        let waiting = counts.as_ref().and_then(DeliveryCounts::waiting);
        let hung_copy = || self.window.copies().find(|it| it.in_progress && now >= it.since + STUCK_AFTER);
        let oldest = self.window.records().front().filter(|it| it.attempts > 0 || it.is_diverted());
        let record = hung_copy().or(oldest).filter(|record| Some(record.record_id()) != waiting)?;
        let age = if record.attempts > 0 { now.saturating_sub(record.since) } else { Duration::ZERO };
        let last_error = record.trouble().and_then(|trouble| trouble.error.as_deref());
        let pause = self.held.pause_cause().filter(|_| record.is_diverted());
        let error = match given_up.get(&record.record_id()).and_then(Option::as_ref) {
            Some(reason) if full_until.is_some() => Some(no_room_for_letter(&reason.error)),
            // Any other diverted record is about to be set aside.
            _ if record.is_diverted() => {
                let cause = match pause? {
                    Pause::Outage => "every key fails, so none is set aside yet",
                    Pause::Full => "the group's held keys are full, so retry or give up some",
                };
                Some(Vec::from_iter([cause].into_iter().chain(last_error)).join("; "))
            }
            _ => last_error.map(String::from),
        };
        let delay = record.trouble().and_then(|trouble| trouble.delayed_until.checked_sub(now));
        (error.is_some() || delay.is_some() || age >= STUCK_AFTER).then(|| StuckRecord {
            record_id: record.id,
            key: record.entry.as_ref().and_then(|entry| entry.record.key.as_deref()).map(key_preview),
            attempts: record.attempts.max(counts.as_ref().map_or(0, |counts| counts.count(record.id))),
            for_ms: age.as_millis() as u64,
            error,
            retry_in_ms: delay.map(|delay| delay.as_millis() as u64),
            held_keys_full: pause == Some(Pause::Full),
            output_blocked: false,
        })
    }
}
