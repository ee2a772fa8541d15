//! What a reader knows of each held key, and when the key's next run starts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::limits::HELD_READ_RECORDS;
use rsc_protocol::shard::{HeldKey, RecordId};
use rsc_protocol::{EntryId, GroupOrder, KeyHash};

use crate::consumer::window::{Buffered, Window};
use crate::limits::COMMIT_DELAY;

#[derive(Debug, Default)]
pub(in crate::consumer) struct HeldKeys {
    /// No run is read from Redis.
    pub(in crate::consumer) is_suspended: bool,
    pub(super) order: GroupOrder,
    pub(super) keys: BTreeMap<KeyHash, Key>,
    /// Queues that a claim has shown, and when, by the id that the reader must pass first. That is zero unless a redrive began
    /// the queue. Until then the key is not held.
    pub(super) upcoming: BTreeMap<(EntryId, KeyHash), (HeldKey, Duration)>,
    pub(super) timers: BTreeSet<(Duration, KeyHash)>,
    /// The keys whose next run must be read from Redis, in turn. Failing keys get few turns, so they queue apart.
    pub(super) to_read: VecDeque<KeyHash>,
    pub(super) to_retry: VecDeque<KeyHash>,
    /// Those with diverted records that Redis should hold.
    pub(super) to_add: BTreeSet<KeyHash>,
    /// Those with handled records to remove, or with attempts to store.
    pub(super) to_save: BTreeSet<KeyHash>,
    /// When each of those two sets is written, so that changes share a request.
    pub(super) add_at: Option<Duration>,
    pub(super) save_at: Option<Duration>,
    pub(super) in_flight: Option<Vec<Sent>>,
    /// The updates that the slice is known to have taken.
    pub(super) updates: u64,
    /// Keys that began to fail since a record last succeeded.
    pub(super) failed_in_a_row: u32,
    /// Nothing is set aside before this, because everything fails or Redis holds all that it may.
    pub(super) pause: Option<(Duration, Pause)>,
    /// The keys that are suspected of having crashed the last owner, and for how many more records.
    pub(super) suspects: BTreeMap<KeyHash, u32>,
    /// The `handled` copies of all keys, by their handle's index.
    pub(super) unremoved: BTreeSet<(u64, RecordId)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::consumer) enum Pause {
    Outage,
    Full,
}

/// What an update in flight has of one key.
#[derive(Debug)]
pub(super) struct Sent {
    pub(super) key: KeyHash,
    pub(super) removed: usize,
    pub(super) is_read: bool,
}

#[derive(Debug, Default)]
pub(super) struct Key {
    /// The records of its queue in Redis, as last heard.
    pub(super) stored: u64,
    /// The indexes of its diverted records, ascending.
    pub(super) diverted: VecDeque<u64>,
    /// Copies that were handled and are still in Redis, each after its handle's index.
    pub(super) handled: Vec<(u64, RecordId)>,
    pub(super) retry: Option<Retry>,
    pub(super) state: State,
    /// An update names it, and has no known outcome.
    pub(super) is_updating: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    /// It waits for an update, or for nothing.
    #[default]
    Idle,
    /// It is in `timers`.
    Waiting(Duration),
    /// It is in `to_read` or `to_retry`, or being read.
    Reading,
    /// Its diverted records are a run.
    Running,
    /// Copies of its records are.
    RunningCopies,
}

/// The key's next record, if that has failed or was delayed.
#[derive(Debug, Clone)]
pub(super) struct Retry {
    pub(super) record: RecordId,
    pub(super) attempts: u32,
    pub(super) failures: u32,
    pub(super) due: Duration,
    pub(super) is_delayed: bool,
    /// An operator has asked for this attempt.
    pub(super) is_urged: bool,
    /// When this reader first knew of that.
    pub(super) since: Duration,
    /// Known only if it failed under this grant.
    pub(super) error: Option<Arc<str>>,
    pub(super) is_saved: bool,
}

impl Key {
    fn is_failing(&self) -> bool {
        self.retry.as_ref().is_some_and(|retry| !retry.is_delayed && !retry.is_urged)
    }

    /// Whether it has diverted records that cannot be delivered soon. While some are a run, the later ones must stay too.
    pub(super) fn has_additions(&self) -> bool {
        let is_behind = self.retry.is_some() || self.stored > self.handled.len() as u64;
        !self.diverted.is_empty()
            && self.state != State::Running
            && (is_behind || self.state == State::RunningCopies)
    }

    /// Whether Redis lacks something that it can take without those records.
    pub(super) fn has_changes(&self) -> bool {
        self.stored > 0 && (!self.handled.is_empty() || self.retry.as_ref().is_some_and(|it| !it.is_saved))
    }

    /// Acknowledges its first `count` diverted records.
    pub(super) fn ack_diverted(&mut self, count: usize, window: &mut Window) {
        self.diverted.drain(..count).for_each(|index| window.ack_diverted(index));
    }

    pub(super) fn first_diverted(&self, window: &Window) -> Option<RecordId> {
        Some(window.at(*self.diverted.front()?)?.record_id())
    }
}

impl HeldKeys {
    pub(in crate::consumer) fn new(order: GroupOrder) -> Self {
        Self { order, ..Self::default() }
    }

    /// Whether there is nothing to do here.
    pub(in crate::consumer) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.upcoming.is_empty()
    }

    pub(in crate::consumer) fn contains(&self, key: KeyHash) -> bool {
        self.keys.contains_key(&key)
    }

    /// Whether a copy stands in for a record that Redis is not known to hold yet.
    pub(in crate::consumer) fn is_first_diverted(&self, copy: &Buffered, window: &Window) -> bool {
        let held = copy.run().and_then(|key| self.keys.get(&key));
        held.is_some_and(|held| held.first_diverted(window) == Some(copy.record_id()))
    }

    /// When the next key is due.
    pub(in crate::consumer) fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn may_add(&self, now: Duration) -> bool {
        self.order == GroupOrder::Key && self.pause.is_none_or(|(until, _)| until <= now)
    }

    /// Makes all the progress that needs no request. `has_read_all` says that the window has every record that there is.
    pub(in crate::consumer) fn advance(&mut self, now: Duration, has_read_all: bool, window: &mut Window) {
        self.begin_upcoming(now, has_read_all, window);
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.schedule(now, key, window);
        }
        // In shard order, nothing overtakes a held record unless records are handled in parallel anyway.
        window.set_blocked(
            self.order == GroupOrder::Shard && window.parallelism() == 1 && !self.keys.is_empty(),
        );
        while let Some((key, index)) = window.divert_ready(|key| self.contains(key)) {
            self.queue(now, key, index);
        }
    }

    /// Keeps held keys out of a batch that begins with the record at `first`.
    pub(in crate::consumer) fn divert_from_batch(
        &mut self,
        now: Duration,
        first: u64,
        most: usize,
        window: &mut Window,
    ) {
        for (key, index) in window.divert_after(first, most, |key| self.contains(key)) {
            self.queue(now, key, index);
        }
    }

    /// Holds the keys that a claim has shown, once the records that come first are done.
    fn begin_upcoming(&mut self, now: Duration, has_read_all: bool, window: &mut Window) {
        let reached = if has_read_all && window.undiverted() == 0 { None } else { Some(window.prefix().id) };
        let is_due = |(after, _): &(EntryId, KeyHash)| reached.is_none_or(|reached| *after <= reached);
        let due = Vec::from_iter(self.upcoming.keys().copied().take_while(is_due));
        let started = if due.is_empty() { BTreeSet::new() } else { window.started_keys() };
        for place in due.into_iter().filter(|(_, key)| !started.contains(key)) {
            if let Some((held, at)) = self.upcoming.remove(&place) {
                self.keys.entry(held.key).or_default().learn(at, &held);
                self.schedule(now, held.key, window);
            }
        }
    }

    /// Puts a diverted record behind its key's others.
    pub(in crate::consumer) fn queue(&mut self, now: Duration, key: KeyHash, index: u64) {
        self.keys.entry(key).or_default().diverted.push_back(index);
        self.note_changes(now, key);
    }

    pub(super) fn note_changes(&mut self, now: Duration, key: KeyHash) {
        let held = self.keys.get(&key);
        let adds = self.order == GroupOrder::Key && held.is_some_and(Key::has_additions);
        for (is_wanted, set, at) in [
            (adds, &mut self.to_add, &mut self.add_at),
            (held.is_some_and(Key::has_changes), &mut self.to_save, &mut self.save_at),
        ] {
            _ = if is_wanted { set.insert(key) } else { set.remove(&key) };
            *at = (!set.is_empty()).then(|| at.unwrap_or(now + COMMIT_DELAY));
        }
    }

    /// Decides what a key does next. It runs after every change to the key.
    pub(super) fn schedule(&mut self, now: Duration, key: KeyHash, window: &mut Window) {
        let may_add = self.may_add(now);
        let Some(held) = self.keys.get_mut(&key) else { return };
        if let State::Waiting(at) = held.state {
            self.timers.remove(&(at, key));
            held.state = State::Idle;
        }
        if held.state == State::Idle && !held.is_updating {
            // A record that was set aside while in progress may be handled before Redis holds it.
            let first = held.first_diverted(window);
            let mut forget = |handled| _ = self.unremoved.remove(&handled);
            if held.handled.extract_if(.., |(_, id)| Some(*id) == first).map(&mut forget).count() > 0 {
                held.ack_diverted(1, window);
            }
            match held.retry.as_ref().map(|retry| retry.due) {
                _ if held.stored == 0 && held.diverted.is_empty() => {
                    held.handled.drain(..).for_each(forget);
                    self.suspects.remove(&key);
                    self.keys.remove(&key);
                }
                Some(due) if due > now => {
                    self.timers.insert((due, key));
                    held.state = State::Waiting(due);
                }
                _ if held.stored > 0 => {
                    if held.is_failing() { &mut self.to_retry } else { &mut self.to_read }.push_back(key);
                    held.state = State::Reading;
                }
                // Its attempts go to Redis first, or a key that fails faster than that is written would never get there.
                Some(_) if may_add => self.add_at = Some(now),
                _ => {
                    let run =
                        Vec::from_iter(held.diverted.drain(..held.diverted.len().min(HELD_READ_RECORDS)));
                    held.handled.drain(..).for_each(forget);
                    held.start_run(key, &run, State::Running, window);
                }
            }
        }
        self.note_changes(now, key);
    }
}

impl Key {
    pub(super) fn start_run(&mut self, key: KeyHash, indexes: &[u64], state: State, window: &mut Window) {
        let first = window.record(indexes[0]);
        self.retry.take_if(|retry| retry.record != first.record_id());
        if let Some(retry) = &self.retry {
            first.attempts = retry.attempts;
            first.trouble_mut().uncounted = retry.attempts;
            first.trouble_mut().is_unbatched = true;
        }
        window.start_run(key, indexes, self.is_failing());
        self.state = state;
    }

    /// Takes in what Redis says of its queue.
    pub(super) fn learn(&mut self, now: Duration, held: &HeldKey) {
        self.stored = held.records;
        match &mut self.retry {
            Some(retry) if retry.record == held.first => {
                if held.is_urged {
                    (retry.due, retry.is_urged) = (now, true);
                }
            }
            _ if self.handled.iter().any(|(_, id)| *id == held.first) => {}
            retry => {
                *retry = (held.retry.attempts > 0).then(|| Retry {
                    record: held.first,
                    attempts: held.retry.attempts,
                    failures: held.retry.failures,
                    due: if held.is_urged { now } else { now + held.retry.due_in },
                    is_delayed: held.retry.is_delayed,
                    is_urged: held.is_urged,
                    since: now,
                    error: None,
                    is_saved: true,
                });
            }
        }
    }
}
