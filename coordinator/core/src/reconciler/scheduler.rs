//! Decides which shard's step runs next.
//!
//! Each Redis primary has its own queue and bound on steps in flight, and the streams in a queue are served round
//! robin. So neither a primary that hangs nor a stream with thousands of shards holds up the rest. Shards that a
//! client waits for go before all others.

use std::collections::{BTreeMap, VecDeque};

use rsc_protocol::{Incarnation, ShardIndex, ShardKey, SlotMap};

use crate::limits;

#[derive(Debug)]
pub(super) struct Scheduler {
    pub(super) slots: SlotMap,
    /// By the primary's position in the slot map. `None` is for slots that nobody serves.
    queues: BTreeMap<PrimaryId, PrimaryQueue>,
}

pub(super) type PrimaryId = Option<usize>;

#[derive(Debug, Default)]
struct PrimaryQueue {
    running: usize,
    /// A shard can be in `waiting` as well. Whichever comes second finds nothing to do.
    urgent: VecDeque<(Incarnation, ShardIndex)>,
    /// The streams in `waiting`, the next one first.
    turns: VecDeque<Incarnation>,
    waiting: BTreeMap<Incarnation, VecDeque<ShardIndex>>,
}

impl PrimaryQueue {
    fn is_ready(&self) -> bool {
        self.running < limits::STEPS_PER_PRIMARY && !(self.urgent.is_empty() && self.turns.is_empty())
    }

    fn next_in_turn(&mut self) -> Option<(Incarnation, ShardIndex)> {
        let stream = self.turns.pop_front()?;
        let mut waiting = self.waiting.remove(&stream)?;
        let shard = waiting.pop_front()?;
        if !waiting.is_empty() {
            self.waiting.insert(stream, waiting);
            self.turns.push_back(stream);
        }
        Some((stream, shard))
    }
}

impl Scheduler {
    pub(super) fn new() -> Self {
        Self { slots: SlotMap::single(), queues: BTreeMap::new() }
    }

    pub(super) fn push(&mut self, stream: Incarnation, shard: ShardIndex, key: &ShardKey) {
        let queue = self.queues.entry(self.slots.primary_of(key.slot())).or_default();
        let waiting = queue.waiting.entry(stream).or_default();
        if waiting.is_empty() {
            queue.turns.push_back(stream);
        }
        waiting.push_back(shard);
    }

    /// Lets a shard that was pushed go first.
    pub(super) fn prioritize(&mut self, stream: Incarnation, shard: ShardIndex, key: &ShardKey) {
        self.queues.entry(self.slots.primary_of(key.slot())).or_default().urgent.push_back((stream, shard));
    }

    /// Takes out everything that waits.
    pub(super) fn drain(&mut self) -> Vec<(Incarnation, ShardIndex)> {
        let waiting = self.queues.values_mut().flat_map(|queue| {
            queue.urgent.clear();
            queue.turns.clear();
            std::mem::take(&mut queue.waiting)
        });
        waiting.flat_map(|(stream, shards)| shards.into_iter().map(move |shard| (stream, shard))).collect()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.queues.values().any(PrimaryQueue::is_ready)
    }

    /// The next shard. It counts toward its primary's bound until the caller calls [`free`](Self::free).
    pub(super) fn pop(&mut self) -> Option<(PrimaryId, Incarnation, ShardIndex)> {
        let (&id, queue) = self.queues.iter_mut().find(|(_, queue)| queue.is_ready())?;
        let (stream, shard) = queue.urgent.pop_front().or_else(|| queue.next_in_turn())?;
        queue.running += 1;
        Some((id, stream, shard))
    }

    pub(super) fn free(&mut self, queue: PrimaryId) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            queue.running = queue.running.saturating_sub(1);
        }
    }
}
