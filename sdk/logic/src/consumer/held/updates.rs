//! Keeps a reader's held keys in step with Redis.
//!
//! One update is in flight at a time. A diverted record is acknowledged only once Redis has said that it holds it. A key
//! that an update names starts no run until the outcome is known: from the answer, or else from the next claim.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::limits::{HELD_CALL_BYTES, HELD_READ_RECORDS};
use rsc_protocol::shard::{
    Claimed, Grant, HeldKey, HeldRecord, HeldUpdated, KeyUpdate, KeyUpdated, Place, RecordId, RetryState,
    UpdateHeld,
};
use rsc_protocol::{GroupOrder, KeyHash};

use super::keys::{HeldKeys, Key, Pause, Sent, State};
use crate::consumer::window::Window;
use crate::limits::{FULL_RETRY, UPDATE_KEYS, UPDATE_RECORDS, WAITING_RUNS, WINDOW_RECORDS};

impl HeldKeys {
    pub(in crate::consumer) fn updates(&self) -> u64 {
        self.updates
    }

    pub(in crate::consumer) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether the acknowledgement with this [`AckHandle::index`](crate::consumer::AckHandle::index) has yet to reach Redis.
    /// Asking makes that urgent.
    pub(in crate::consumer) fn awaits_removal(&mut self, index: u64) -> bool {
        let awaits =
            self.unremoved.range((index, RecordId::default())..).next().is_some_and(|(it, _)| *it == index);
        self.save_at = self.save_at.map(|at| if awaits { Duration::ZERO } else { at });
        awaits
    }

    /// When to add diverted records. A handover does not wait for an outage or for room.
    fn additions_due(&self, is_urgent: bool, is_revoked: bool) -> Option<Duration> {
        let at = self.add_at?;
        match self.pause {
            Some((_, Pause::Full)) if is_revoked => None,
            _ if is_revoked => Some(Duration::ZERO),
            pause => {
                let paused_until = pause.map_or(Duration::ZERO, |(until, _)| until);
                Some(if is_urgent { paused_until } else { at.max(paused_until) })
            }
        }
    }

    /// How many keys of `to_read` and of `to_retry` the window has room for.
    fn reads(&self, window: &Window) -> [usize; 2] {
        let ([runs, failed_runs], bytes) = window.run_backlog();
        [(runs, &self.to_read), (failed_runs, &self.to_retry)].map(|(waiting, keys)| {
            let is_full = waiting > 0 && bytes >= 2 * HELD_CALL_BYTES;
            if is_full || self.is_suspended {
                0
            } else {
                WAITING_RUNS.saturating_sub(waiting).min(keys.len())
            }
        })
    }

    /// When to send an update. `is_at_cut` says that the group may be waiting for this slice.
    pub(in crate::consumer) fn update_due(
        &self,
        window: &Window,
        is_at_cut: bool,
        is_revoked: bool,
    ) -> Option<Duration> {
        if self.keys.is_empty() || self.is_in_flight() {
            return None;
        }
        let is_crowded = window.diverted() >= WINDOW_RECORDS / 4 || window.len() >= 2 * WINDOW_RECORDS;
        let save = self.save_at.map(|at| if is_revoked { Duration::ZERO } else { at });
        let read = (!is_revoked && self.reads(window) != [0, 0]).then_some(Duration::ZERO);
        [self.additions_due(is_crowded || is_at_cut, is_revoked), save, read].into_iter().flatten().min()
    }

    /// Whether a handover would lose nothing that Redis can take.
    pub(in crate::consumer) fn is_saved(&self) -> bool {
        !self.is_in_flight()
            && self.to_save.is_empty()
            && self.additions_due(true, true).is_none()
            && self.keys.values().all(|held| !held.is_updating)
    }

    pub(in crate::consumer) fn next_update(
        &mut self,
        now: Duration,
        (grant, claim): (&Grant, u64),
        window: &Window,
        is_revoked: bool,
    ) -> UpdateHeld {
        let [reads, retries] = if is_revoked { [0, 0] } else { self.reads(window) };
        let reads = self.to_read.drain(..reads).chain(self.to_retry.drain(..retries));
        let mut chosen = BTreeMap::from_iter(reads.map(|key| (key, true)));
        let adds = self.additions_due(true, is_revoked).is_some_and(|at| at <= now);
        for &key in self
            .to_save
            .iter()
            .take(UPDATE_KEYS)
            .chain(self.to_add.iter().take(UPDATE_KEYS * usize::from(adds)))
        {
            chosen.entry(key).or_default();
        }
        let (mut bytes, mut records, mut sent, mut keys) = (0, 0, Vec::new(), Vec::new());
        for (key, is_read) in chosen {
            let Some(held) = self.keys.get_mut(&key) else { continue };
            let mut add = Vec::new();
            let wanted = held.diverted.iter().take_while(|_| adds && held.has_additions());
            for entry in wanted.filter_map(|&index| window.at(index)?.entry.clone()) {
                if bytes >= HELD_CALL_BYTES || records >= UPDATE_RECORDS {
                    break;
                }
                (bytes, records) = (bytes + entry.record.size(), records + 1);
                add.push(HeldRecord {
                    shard: grant.slice.shard,
                    generation: grant.generation,
                    place: Place::Stored,
                    entry,
                });
            }
            let remove = Vec::from_iter(held.handled.iter().map(|(_, id)| *id));
            let read = if held.retry.is_some() { 1 } else { HELD_READ_RECORDS } * usize::from(is_read);
            held.is_updating = true;
            sent.push(Sent { key, removed: remove.len(), is_read });
            keys.push(KeyUpdate {
                key,
                redriven_after: None,
                add,
                remove,
                retry: held.save_retry(now),
                read,
            });
        }
        // What this leaves out stays due.
        for Sent { key, .. } in &sent {
            self.to_save.remove(key);
            if adds {
                self.to_add.remove(key);
            }
        }
        self.save_at = self.save_at.filter(|_| !self.to_save.is_empty());
        self.add_at = self.add_at.filter(|_| !self.to_add.is_empty());
        self.in_flight = Some(sent);
        UpdateHeld { grant: grant.clone(), claim, updates: self.updates, keys, outputs: None }
    }

    /// The answer to the update in flight, unless it has none.
    pub(in crate::consumer) fn on_updated(
        &mut self,
        now: Duration,
        answer: Option<HeldUpdated>,
        window: &mut Window,
    ) {
        let Some((sent, HeldUpdated { keys, is_full, .. })) = self.in_flight.take().zip(answer) else {
            return;
        };
        self.updates += u64::from(self.order == GroupOrder::Key);
        if is_full {
            self.begin_pause(now, (now + FULL_RETRY, Pause::Full), window);
        } else if keys.iter().any(|updated| updated.added > 0) {
            self.pause.take_if(|(until, _)| *until <= now);
        }
        for (Sent { key, removed, is_read }, KeyUpdated { held: found, added, records }) in
            sent.into_iter().zip(keys)
        {
            let Some(held) = self.keys.get_mut(&key) else { continue };
            held.ack_diverted(added, window);
            held.handled.drain(..removed).for_each(|handled| _ = self.unremoved.remove(&handled));
            held.is_updating = false;
            held.reconcile(now, found.as_ref(), window);
            if is_read && records.is_empty() {
                held.state = State::Idle;
            } else if is_read {
                let copies = window.copy(records);
                held.start_run(key, &copies, State::RunningCopies, window);
            }
            self.schedule(now, key, window);
        }
    }

    /// Takes in the held keys of a claim. Returns the copies that Redis no longer holds, as an operator has given them up.
    pub(in crate::consumer) fn on_claimed(
        &mut self,
        now: Duration,
        claimed: &Claimed,
        window: &mut Window,
    ) -> Vec<RecordId> {
        self.updates = claimed.progress.updates;
        let mut found = BTreeMap::from_iter(claimed.held.iter().map(|held| (held.key, held)));
        let mut runs = BTreeMap::<KeyHash, Vec<RecordId>>::new();
        for copy in window.copies() {
            runs.entry(copy.run().unwrap_or(KeyHash::NO_KEY)).or_default().push(copy.record_id());
        }
        let mut gone = Vec::new();
        (self.to_read, self.to_retry) = Default::default();
        for (key, held) in &mut self.keys {
            let found = found.remove(key);
            let through = found.map(|found| found.through);
            let is_stored =
                |index: &&u64| window.at(**index).is_some_and(|record| Some(record.id) <= through);
            let stored = held.diverted.iter().take_while(is_stored).count();
            held.ack_diverted(stored, window);
            if std::mem::take(&mut held.is_updating) {
                held.retry
                    .iter_mut()
                    .for_each(|retry| retry.is_saved &= retry.error.is_none() && !retry.is_delayed);
            }
            if held.state == State::Reading {
                held.state = State::Idle;
            }
            // An operator takes records from the front of a queue.
            let first = found.map(|found| found.first);
            if !held.handled.iter().any(|(_, id)| Some(*id) == first) {
                let unstored = held.first_diverted(window);
                let run = runs.remove(key).unwrap_or_default().into_iter();
                gone.extend(run.take_while(|&id| Some(id) != first && Some(id) != unstored));
            }
            held.reconcile(now, found, window);
        }
        self.upcoming = found.into_values().map(|held| ((held.after, held.key), (*held, now))).collect();
        for key in Vec::from_iter(self.keys.keys().copied()) {
            self.schedule(now, key, window);
        }
        gone
    }
}

impl Key {
    /// Its attempts, if Redis lacks them.
    fn save_retry(&mut self, now: Duration) -> Option<(RecordId, RetryState, Arc<str>)> {
        let retry = self.retry.as_mut().filter(|retry| !retry.is_saved)?;
        retry.is_saved = true;
        let due_in =
            Duration::from_millis(retry.due.saturating_sub(now).as_nanos().div_ceil(1_000_000) as u64);
        let state = RetryState {
            attempts: retry.attempts,
            failures: retry.failures,
            due_in,
            is_delayed: retry.is_delayed,
        };
        Some((retry.record, state, retry.error.clone().unwrap_or_default()))
    }

    /// Takes in its queue in Redis, or that it has none.
    fn reconcile(&mut self, now: Duration, found: Option<&HeldKey>, window: &Window) {
        let Some(found) = found else {
            self.stored = 0;
            // Attempts that came without their record were ignored.
            self.retry.take_if(|retry| window.find(retry.record).is_none());
            return self.retry.iter_mut().for_each(|retry| retry.is_saved = false);
        };
        self.learn(now, found);
    }
}
