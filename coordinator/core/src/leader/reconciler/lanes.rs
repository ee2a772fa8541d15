//! Decides whose step runs next.
//!
//! Each Redis primary has its own bound on steps in flight, and the streams that wait for it take turns.
//! So neither a primary that hangs nor a stream with thousands of shards holds up the rest. Shards that a client
//! waits for go before all others.

use std::collections::{BTreeMap, VecDeque};

use rsc_protocol::{Incarnation, ShardIndex, ShardKey, SlotMap};

use crate::tuning;

#[derive(Debug)]
pub(super) struct Lanes {
    pub(super) slots: SlotMap,
    /// By place in the slot map. `None` is for slots that nobody serves.
    lanes: BTreeMap<LaneId, Lane>,
}

pub(super) type LaneId = Option<usize>;

#[derive(Debug, Default)]
struct Lane {
    running: usize,
    /// A shard can be in `waiting` as well. Whichever comes second finds nothing to do.
    urgent: VecDeque<(Incarnation, ShardIndex)>,
    /// The streams in `waiting`, the next one first.
    turns: VecDeque<Incarnation>,
    waiting: BTreeMap<Incarnation, VecDeque<ShardIndex>>,
}

impl Lane {
    fn is_ready(&self) -> bool {
        self.running < tuning::STEPS_PER_PRIMARY && !(self.urgent.is_empty() && self.turns.is_empty())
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

impl Lanes {
    pub(super) fn new() -> Self {
        Self { slots: SlotMap::single(), lanes: BTreeMap::new() }
    }

    pub(super) fn push(&mut self, stream: Incarnation, shard: ShardIndex, key: &ShardKey) {
        let lane = self.lanes.entry(self.slots.primary_of(key.slot())).or_default();
        let waiting = lane.waiting.entry(stream).or_default();
        if waiting.is_empty() {
            lane.turns.push_back(stream);
        }
        waiting.push_back(shard);
    }

    /// Lets a shard that was pushed go first.
    pub(super) fn hurry(&mut self, stream: Incarnation, shard: ShardIndex, key: &ShardKey) {
        self.lanes.entry(self.slots.primary_of(key.slot())).or_default().urgent.push_back((stream, shard));
    }

    /// Takes out everything that waits.
    pub(super) fn drain(&mut self) -> Vec<(Incarnation, ShardIndex)> {
        let waiting = self.lanes.values_mut().flat_map(|lane| {
            lane.urgent.clear();
            lane.turns.clear();
            std::mem::take(&mut lane.waiting)
        });
        waiting.flat_map(|(stream, shards)| shards.into_iter().map(move |shard| (stream, shard))).collect()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.lanes.values().any(Lane::is_ready)
    }

    /// Takes a place in a lane, which the caller must [`free`](Self::free).
    pub(super) fn pop(&mut self) -> Option<(LaneId, Incarnation, ShardIndex)> {
        let (&id, lane) = self.lanes.iter_mut().find(|(_, lane)| lane.is_ready())?;
        let (stream, shard) = lane.urgent.pop_front().or_else(|| lane.next_in_turn())?;
        lane.running += 1;
        Some((id, stream, shard))
    }

    pub(super) fn free(&mut self, lane: LaneId) {
        if let Some(lane) = self.lanes.get_mut(&lane) {
            lane.running = lane.running.saturating_sub(1);
        }
    }
}
