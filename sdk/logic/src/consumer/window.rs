//! The records between a reader's acknowledged prefix and its cursor, and which of them may be handed out.
//!
//! Records that must stay in order form a *lane*: one for each key, or one for the whole shard when only
//! one thing is in hand at a time. Only a lane's oldest unacknowledged record is ever ready, in hand or
//! waiting for a retry. Among ready records the oldest goes first, which keeps the prefix moving.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::{Entry, EntryId};

use super::bounds::RECORD_OVERHEAD_BYTES;

/// Stands for records in hand. It goes back to its reader exactly once, as a success or a failure.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "its records stay in hand until it is given back"]
pub struct Ticket {
    first: u64,
    last: u64,
    count: usize,
    attempt: u32,
}

impl Ticket {
    /// How often its first record was handed out under this grant, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Where its last record stands among all that the reader has read.
    pub fn place(&self) -> u64 {
        self.last
    }

    pub(super) fn is_single(&self) -> bool {
        self.count == 1
    }
}

/// How much is acknowledged without a gap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    /// Its last id.
    pub(super) id: EntryId,
    /// The place of the first record after it.
    pub(super) end: u64,
    /// Its entries that count toward Redis's `entries-read`.
    pub(super) counted: u64,
}

#[derive(Debug, Default)]
pub(super) struct Slot {
    pub(super) id: EntryId,
    /// Gone once acknowledged.
    pub(super) entry: Option<Arc<Entry>>,
    cost: usize,
    counts: bool,
    pub(super) attempts: u32,
    /// When it was first handed out.
    pub(super) since: Duration,
    /// The application has it.
    pub(super) out: bool,
    pub(super) error: Option<Arc<str>>,
    lane: Option<u64>,
    next_in_lane: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    parallelism: usize,
    prefix: Prefix,
    slots: VecDeque<Slot>,
    bytes: usize,
    lane_ends: BTreeMap<u64, u64>,
    ready: BinaryHeap<Reverse<u64>>,
    retries: BinaryHeap<Reverse<(Duration, u64)>>,
    in_hand: usize,
    /// Tickets from before a restart. Their keys are no longer known, so everything waits for them.
    strays: usize,
}

/// The memory that `entry` takes while it is buffered.
pub(super) fn cost(entry: &Entry) -> usize {
    entry.record.size() + RECORD_OVERHEAD_BYTES
}

impl Window {
    pub(super) fn new(parallelism: usize) -> Self {
        Self { parallelism, ..Self::default() }
    }

    /// Forgets every record, and goes on after `id`. Places are never used twice.
    pub(super) fn restart(&mut self, id: EntryId) {
        let prefix = Prefix { id, end: self.prefix.end + self.slots.len() as u64, counted: 0 };
        *self = Self { prefix, strays: self.strays + self.in_hand, ..Self::new(self.parallelism) };
    }

    pub(super) fn prefix(&self) -> Prefix {
        self.prefix
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn hands_are_empty(&self) -> bool {
        self.in_hand + self.strays == 0
    }

    pub(super) fn acked_ahead(&self) -> impl Iterator<Item = EntryId> {
        self.slots.iter().filter(|slot| slot.entry.is_none()).map(|slot| slot.id)
    }

    pub(super) fn push(&mut self, entry: Entry, counts: bool) {
        let place = self.prefix.end + self.slots.len() as u64;
        let lane = self.lane_of(&entry);
        match lane.and_then(|lane| self.lane_ends.insert(lane, place)) {
            Some(before) => self.slot(before).next_in_lane = Some(place),
            None => self.ready.push(Reverse(place)),
        }
        let (id, cost) = (entry.id, cost(&entry));
        self.bytes += cost;
        let entry = Some(Arc::new(entry));
        self.slots.push_back(Slot { id, entry, cost, counts, lane, ..Slot::default() });
    }

    /// Adds an id that needs no handling.
    pub(super) fn push_acked(&mut self, id: EntryId, counts: bool) {
        self.slots.push_back(Slot { id, counts, ..Slot::default() });
        self.advance();
    }

    /// Two keys with one hash share a lane, which costs a little parallelism and no order.
    fn lane_of(&self, entry: &Entry) -> Option<u64> {
        if self.parallelism == 1 {
            return Some(0);
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(entry.record.key.as_ref()?);
        Some(hasher.finish())
    }

    fn slot(&mut self, place: u64) -> &mut Slot {
        &mut self.slots[(place - self.prefix.end) as usize]
    }

    pub(super) fn next_retry(&self) -> Option<Duration> {
        self.retries.peek().map(|Reverse((at, _))| *at)
    }

    /// A record that waits for its retry keeps its turn, so a failing handler is not fed the whole window.
    pub(super) fn can_take(&self, now: Duration) -> bool {
        let has_turn = self.in_hand + self.retries.len() < self.parallelism;
        self.strays == 0
            && (self.next_retry().is_some_and(|at| at <= now) || has_turn && !self.ready.is_empty())
    }

    /// Hands out up to `most` records of one lane, each with its attempt. Call it only if [`Self::can_take`].
    pub(super) fn take(
        &mut self,
        now: Duration,
        most: usize,
        mut give: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<Ticket> {
        let first = match self.next_retry() {
            Some(at) if at <= now => self.retries.pop()?.0.1,
            _ => self.ready.pop()?.0,
        };
        let attempt = self.slot(first).attempts.saturating_add(1);
        let mut ticket = Ticket { first, last: first, count: 0, attempt };
        loop {
            let slot = self.slot(ticket.last);
            if slot.attempts == 0 {
                slot.since = now;
            }
            (slot.attempts, slot.out) = (slot.attempts.saturating_add(1), true);
            give(slot.entry.as_ref().expect("a lane holds only unacknowledged records"), slot.attempts);
            ticket.count += 1;
            match slot.next_in_lane {
                Some(next) if ticket.count < most => ticket.last = next,
                _ => break,
            }
        }
        self.in_hand += 1;
        Some(ticket)
    }

    pub(super) fn parallelism(&self) -> usize {
        self.parallelism
    }

    pub(super) fn in_hand(&self) -> usize {
        self.in_hand + self.strays
    }

    pub(super) fn slots(&self) -> &VecDeque<Slot> {
        &self.slots
    }

    fn at(&self, place: u64) -> Option<&Slot> {
        self.slots.get(place.checked_sub(self.prefix.end)? as usize)
    }

    /// The record that [`Self::take`] would begin with.
    pub(super) fn peek(&self, now: Duration) -> Option<EntryId> {
        let due = self.retries.peek().filter(|Reverse((at, _))| *at <= now).map(|Reverse((_, place))| *place);
        let place = due.or(self.ready.peek().map(|Reverse(place)| *place));
        Some(self.at(place.filter(|_| self.can_take(now))?)?.id)
    }

    /// The record with this id, unless it is acknowledged.
    pub(super) fn find(&self, id: EntryId) -> Option<&Slot> {
        let at = self.slots.binary_search_by_key(&id, |slot| slot.id).ok()?;
        Some(&self.slots[at]).filter(|slot| slot.entry.is_some())
    }

    fn places(&self, ticket: &Ticket) -> impl Iterator<Item = u64> {
        let first = Some(ticket.first).filter(|&first| first >= self.prefix.end);
        std::iter::successors(first, |&place| self.at(place)?.next_in_lane).take(ticket.count)
    }

    /// The ticket's records. One from before a restart has none.
    pub(super) fn ids(&self, ticket: &Ticket) -> impl Iterator<Item = EntryId> {
        self.places(ticket).filter_map(|place| Some(self.at(place)?.id))
    }

    /// The application no longer has the ticket's records, and they are not acknowledged.
    pub(super) fn set_down(&mut self, ticket: &Ticket, error: Option<&str>) {
        let error = error.map(Arc::<str>::from);
        for place in Vec::from_iter(self.places(ticket)) {
            let slot = self.slot(place);
            (slot.out, slot.error) = (false, error.clone().or(slot.error.take()));
        }
    }

    /// Ends every pause before a retry.
    pub(super) fn hurry(&mut self) {
        self.retries =
            self.retries.drain().map(|Reverse((_, place))| Reverse((Duration::ZERO, place))).collect();
    }

    /// Whether the ticket still stands for records of this window.
    fn give_back(&mut self, ticket: &Ticket) -> bool {
        let current = ticket.first >= self.prefix.end;
        *(if current { &mut self.in_hand } else { &mut self.strays }) -= 1;
        current
    }

    pub(super) fn ack(&mut self, ticket: Ticket) {
        if !self.give_back(&ticket) {
            return;
        }
        let (mut next, mut lane) = (Some(ticket.first), None);
        while let Some(place) = next.filter(|&place| place <= ticket.last) {
            let slot = self.slot(place);
            slot.entry = None;
            (next, lane) = (slot.next_in_lane, slot.lane);
            self.bytes -= slot.cost;
        }
        if let Some(next) = next {
            self.ready.push(Reverse(next));
        } else if let Some(lane) = lane {
            self.lane_ends.remove(&lane);
        }
        self.advance();
    }

    pub(super) fn retry(&mut self, ticket: Ticket, at: Duration) {
        if self.give_back(&ticket) {
            self.retries.push(Reverse((at, ticket.first)));
        }
    }

    fn advance(&mut self) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.entry.is_none()) {
            let counted = self.prefix.counted + u64::from(slot.counts);
            self.prefix = Prefix { id: slot.id, end: self.prefix.end + 1, counted };
        }
    }
}
