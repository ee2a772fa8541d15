//! What the outcome of a delivery does to held keys.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::StuckRecord;
use rsc_protocol::shard::RecordId;
use rsc_protocol::{EntryId, KeyHash};

use super::keys::{HeldKeys, Key, Pause, Retry, State};
use crate::consumer::window::Window;
use crate::limits::{OUTAGE_KEYS, OUTAGE_PAUSE, SUSPECT_HELD_RECORDS};

/// A record that must come again.
#[derive(Debug)]
pub(in crate::consumer) struct Setback {
    pub(in crate::consumer) key: KeyHash,
    pub(in crate::consumer) record: RecordId,
    /// All its attempts so far, and those that count toward a limit.
    pub(in crate::consumer) attempts: u32,
    pub(in crate::consumer) failures: u32,
    pub(in crate::consumer) due: Duration,
    pub(in crate::consumer) is_delayed: bool,
    pub(in crate::consumer) error: Option<Arc<str>>,
}

impl HeldKeys {
    /// The failures of a record before its latest attempt.
    pub(in crate::consumer) fn failures(&self, key: KeyHash, record: RecordId) -> u32 {
        let retry = self.keys.get(&key).and_then(|held| held.retry.as_ref());
        retry.filter(|retry| retry.record == record).map_or(0, |retry| retry.failures)
    }

    /// Holds a key whose run, if it had one, is over. `diverted` are the records that came before its other diverted ones.
    fn hold(&mut self, key: KeyHash, diverted: Vec<u64>) -> &mut Key {
        let held = self.keys.entry(key).or_default();
        if let Some((_, (redriven, at))) = self.upcoming.extract_if(.., |(_, it), _| *it == key).last() {
            held.learn(at, &redriven);
        }
        diverted.into_iter().rev().for_each(|index| held.diverted.push_front(index));
        held
    }

    /// A record has failed or was delayed, and the window has `diverted` these.
    pub(in crate::consumer) fn on_setback(
        &mut self,
        now: Duration,
        setback: Setback,
        diverted: Vec<u64>,
        window: &mut Window,
    ) {
        let Setback { key, record, attempts, failures, due, is_delayed, error } = setback;
        let held = self.hold(key, diverted);
        let earlier = held.retry.take().filter(|retry| retry.record == record);
        let since = earlier.as_ref().map_or(now, |retry| retry.since);
        held.retry = Some(Retry {
            record,
            attempts,
            failures,
            due,
            is_delayed,
            is_urged: false,
            since,
            error,
            is_saved: false,
        });
        held.state = State::Idle;
        self.suspects.remove(&key);
        if earlier.is_none() && !is_delayed {
            self.failed_in_a_row = self.failed_in_a_row.saturating_add(1);
            if self.failed_in_a_row == OUTAGE_KEYS && self.may_add(now) {
                self.begin_pause(now, (now + OUTAGE_PAUSE, Pause::Outage), window);
            }
        }
        self.schedule(now, key, window);
    }

    /// Sets nothing aside for a while. Keys are retried from the window meanwhile.
    pub(super) fn begin_pause(&mut self, now: Duration, pause: (Duration, Pause), window: &mut Window) {
        self.pause = Some(pause);
        for key in self.to_add.clone() {
            self.schedule(now, key, window);
        }
    }

    /// Some record has succeeded, so not everything fails.
    pub(in crate::consumer) fn on_success(&mut self) {
        if std::mem::take(&mut self.failed_in_a_row) > 0 {
            self.pause.take_if(|(_, pause)| *pause == Pause::Outage);
        }
    }

    /// A handler has had the oldest record for long, so it is set aside while the handler goes on.
    pub(in crate::consumer) fn hold_oldest(&mut self, now: Duration, window: &mut Window) {
        if let Some((key, diverted)) = window.replace_oldest() {
            self.hold(key, diverted).state = State::RunningCopies;
            self.note_changes(now, key);
        }
    }

    /// A record of a run needs no further attempt. `copy` is its handle's index, if Redis has yet to remove it.
    pub(in crate::consumer) fn on_settled(
        &mut self,
        now: Duration,
        key: KeyHash,
        record: RecordId,
        copy: Option<u64>,
    ) {
        let Some(held) = self.keys.get_mut(&key) else { return };
        held.retry.take_if(|retry| retry.record == record);
        let handled = copy.map(|index| (index, record));
        held.handled.extend(handled);
        self.unremoved.extend(handled);
        if let Some(records) = self.suspects.remove(&key).filter(|&records| records > 1) {
            self.suspects.insert(key, records - 1);
        }
        self.note_changes(now, key);
    }

    pub(in crate::consumer) fn on_run_ended(&mut self, now: Duration, key: KeyHash, window: &mut Window) {
        self.keys.entry(key).and_modify(|held| held.state = State::Idle);
        self.schedule(now, key, window);
    }

    /// Acknowledges a diverted record that an operator has skipped.
    pub(in crate::consumer) fn skip_diverted(&mut self, now: Duration, index: u64, window: &mut Window) {
        let (key, record) = (window.record(index).key(), window.record(index).record_id());
        let Some(held) = self.keys.get_mut(&key) else { return };
        held.diverted.retain(|&other| other != index);
        held.retry.take_if(|retry| retry.record == record);
        window.ack_diverted(index);
        self.schedule(now, key, window);
    }

    /// The last owner died, perhaps of a held record. It cannot have read one that still waits for earlier records.
    pub(in crate::consumer) fn suspect_all(&mut self, now: Duration, window: &mut Window) {
        let readable = self.upcoming.extract_if(.., |(after, _), _| *after == EntryId::ZERO);
        for (_, (held, at)) in Vec::from_iter(readable) {
            self.keys.entry(held.key).or_default().learn(at, &held);
            self.schedule(now, held.key, window);
        }
        self.suspects = self.keys.keys().map(|&key| (key, SUSPECT_HELD_RECORDS)).collect();
    }

    pub(in crate::consumer) fn suspects(&self, key: KeyHash) -> bool {
        self.suspects.contains_key(&key)
    }

    pub(in crate::consumer) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Why a diverted record is not set aside, if it has to wait for more than the next update.
    pub(in crate::consumer) fn pause_cause(&self) -> Option<Pause> {
        self.pause.filter(|_| !self.to_add.is_empty()).map(|(_, cause)| cause)
    }

    /// The held record that has failed or waited for longest. Its key's text is in Redis alone.
    pub(in crate::consumer) fn oldest_setback(&self, now: Duration) -> Option<StuckRecord> {
        let retry =
            self.keys.values().filter_map(|held| held.retry.as_ref()).min_by_key(|retry| retry.since)?;
        Some(StuckRecord {
            record_id: retry.record.id,
            key: None,
            attempts: retry.attempts,
            for_ms: now.saturating_sub(retry.since).as_millis() as u64,
            error: retry.error.as_deref().map(String::from),
            retry_in_ms: retry.is_delayed.then(|| retry.due.saturating_sub(now).as_millis() as u64),
            held_keys_full: false,
            output_blocked: false,
        })
    }
}
