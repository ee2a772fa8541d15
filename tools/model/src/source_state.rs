//! What a guard keeps of each source: a named producer, or a group's outbox for one stream.

use std::collections::VecDeque;
use std::sync::Arc;

use rsc_protocol::limits::OUTBOX_READ_BYTES;
use rsc_protocol::shard::{Denied, Holder, Mark, OutboxBatch, Route, SourceState, UpdateSource};

#[derive(Debug, Clone, Default)]
pub(crate) struct NamedProducer {
    pub(crate) floor: Mark,
    route: Option<Arc<Route>>,
    pub(crate) runs: u64,
    run: Option<u64>,
    first: u64,
    pub(crate) is_closed: bool,
    pub(crate) heard_ms: u64,
}

impl NamedProducer {
    pub(crate) fn update(
        &mut self,
        now_ms: u64,
        holder: Holder,
        update: &UpdateSource,
    ) -> Result<SourceState, Denied> {
        if self.run != Some(holder.id) && !holder.claims {
            return Err(Denied::Fenced);
        }
        self.runs += u64::from(self.run.replace(holder.id) != Some(holder.id));
        if self.first == 0 {
            self.first = holder.first;
        }
        if update.floor.number > self.floor.number {
            self.floor = update.floor;
        }
        (self.is_closed, self.heard_ms) = (holder.closes, now_ms);
        let state = update_route(&mut self.route, update);
        Ok(SourceState { holder: self.runs, first: self.first, floor: self.floor, last: self.floor, ..state })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    pub(crate) floor: Mark,
    route: Option<Arc<Route>>,
    /// Each with what it counts.
    pub(crate) batches: VecDeque<(OutboxBatch, u64)>,
}

impl Outbox {
    pub(crate) fn last(&self) -> Mark {
        self.batches.back().map_or(self.floor, |(batch, _)| batch.last())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.batches.iter().map(|(_, bytes)| bytes).sum()
    }

    /// How many batches there are through this mark, or 0 if it ends none.
    fn through(&self, mark: Mark) -> usize {
        self.batches.iter().position(|(batch, _)| batch.last() == mark).map_or(0, |at| at + 1)
    }

    pub(crate) fn update(&mut self, update: &UpdateSource) -> SourceState {
        if let Some((dropped, _)) = self.batches.drain(..self.through(update.floor)).next_back() {
            self.floor = dropped.last();
        }
        let mut room = OUTBOX_READ_BYTES;
        let unread = update.read_after.into_iter().flat_map(|mark| self.batches.range(self.through(mark)..));
        let read = unread.take_while(|(_, bytes)| {
            let left = room.saturating_sub(*bytes);
            std::mem::replace(&mut room, left) > 0
        });
        let batches = read.map(|(batch, _)| batch.clone()).collect();
        let state = update_route(&mut self.route, update);
        SourceState { floor: self.floor, last: self.last(), bytes: self.bytes(), batches, ..state }
    }
}

/// Returns a state that has only the route's fields.
fn update_route(route: &mut Option<Arc<Route>>, update: &UpdateSource) -> SourceState {
    let revision_of = |route: &Option<Arc<Route>>| route.as_ref().map_or(0, |route| route.revision);
    if update.route.is_some() && revision_of(route) == update.revision {
        route.clone_from(&update.route);
    }
    let revision = revision_of(route);
    SourceState {
        revision,
        route: route.clone().filter(|_| revision != update.revision),
        ..SourceState::default()
    }
}
