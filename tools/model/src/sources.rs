//! `update_source.lua`, `producers.lua` and `outputs.lua`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::limits::{OUTBOX_BATCH_OVERHEAD, OUTBOX_READ_BYTES};
use rsc_protocol::shard::{
    Denied, Grant, Holder, Mark, OutboxBatch, Outboxed, Outputs, ProducerDetail, Route, ShardRef, SourceName,
    SourceState, UpdateSource,
};
use rsc_protocol::{GroupOrder, ProducerName, StreamName};

use crate::Shard;
use crate::guard::GuardState;
use crate::slices::GuardGroup;

#[derive(Debug, Clone, Default)]
pub(crate) struct NamedProducer {
    floor: Mark,
    route: Option<Arc<Route>>,
    runs: u64,
    run: Option<u64>,
    first: u64,
    is_closed: bool,
    heard_ms: u64,
}

impl NamedProducer {
    fn update(&mut self, now_ms: u64, holder: Holder, update: &UpdateSource) -> Result<SourceState, Denied> {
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
    floor: Mark,
    route: Option<Arc<Route>>,
    /// Each with what it counts.
    batches: VecDeque<(OutboxBatch, u64)>,
}

impl Outbox {
    fn last(&self) -> Mark {
        self.batches.back().map_or(self.floor, |(batch, _)| batch.last())
    }

    fn bytes(&self) -> u64 {
        self.batches.iter().map(|(_, bytes)| bytes).sum()
    }

    /// How many batches there are through this mark, or 0 if it ends none.
    fn through(&self, mark: Mark) -> usize {
        self.batches.iter().position(|(batch, _)| batch.last() == mark).map_or(0, |at| at + 1)
    }

    fn update(&mut self, update: &UpdateSource) -> SourceState {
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

impl Shard {
    /// Changes a source and reads it. `now_ms` is Redis's clock.
    ///
    /// # Panics
    /// Unless just a named producer has a holder, as `rsc-shard` demands.
    pub fn update_source(&mut self, now_ms: u64, update: &UpdateSource) -> Result<SourceState, Denied> {
        let (incarnation, claims) = (update.of.shard.incarnation, update.holder.is_some_and(|it| it.claims));
        let guard = self.guard.as_mut().filter(|it| it.incarnation >= incarnation).ok_or(Denied::NoGuard)?;
        match guard.state {
            _ if guard.incarnation > incarnation => return Err(Denied::Gone),
            GuardState::Removed if claims => return Err(Denied::NoGuard),
            GuardState::Removed | GuardState::Deleted => return Err(Denied::Gone),
            GuardState::Live(_) => {}
        }
        match (&update.of.name, update.holder) {
            (SourceName::Producer(name), Some(holder)) => {
                if claims {
                    guard.named.entry(name.clone()).or_default();
                }
                guard.named.get_mut(name).ok_or(Denied::Gone)?.update(now_ms, holder, update)
            }
            (SourceName::Outbox { group, stream }, None) => {
                let guarded = guard.groups.values_mut().find(|guarded| guarded.incarnation == *group);
                Ok(guarded.and_then(|it| it.outboxes.get_mut(stream)).ok_or(Denied::Gone)?.update(update))
            }
            _ => panic!("{update:?} has the wrong kind of holder"),
        }
    }

    /// The named producers that the guard keeps, by name. `now_ms` is Redis's clock.
    pub fn producers(&self, now_ms: u64, shard: &ShardRef) -> Vec<ProducerDetail> {
        let guard = self.guard.iter().filter(|guard| guard.incarnation == shard.incarnation);
        let details = guard.flat_map(|guard| &guard.named).map(|(name, producer)| ProducerDetail {
            name: name.clone(),
            stored_through: producer.floor.number,
            runs: producer.runs,
            is_closed: producer.is_closed,
            idle: Duration::from_millis(now_ms.saturating_sub(producer.heard_ms)),
        });
        details.collect()
    }

    /// Forgets a named producer, and returns whether the guard had it.
    pub fn forget_producer(&mut self, shard: &ShardRef, name: &ProducerName) -> bool {
        let guard = self.guard.as_mut().filter(|guard| guard.incarnation == shard.incarnation);
        guard.is_some_and(|guard| guard.named.remove(name).is_some())
    }
}

impl GuardGroup {
    /// The records in its outboxes, if it has any outbox.
    pub(crate) fn waiting_outputs(&self) -> Option<u64> {
        let waiting = self.outboxes.values().map(|outbox| outbox.last().number - outbox.floor.number);
        waiting.reduce(|sum, records| sum + records)
    }

    pub(crate) fn waiting_streams(&self) -> Vec<StreamName> {
        let waiting = self.outboxes.iter().filter(|(_, outbox)| !outbox.batches.is_empty());
        waiting.map(|(stream, _)| stream.clone()).collect()
    }

    /// Raises the highest claim number of the slice at `at`, and adds the batches. The caller has made its other checks,
    /// and keeps the acknowledged ids.
    pub(crate) fn add_outputs(
        &mut self,
        grant: &Grant,
        at: usize,
        outputs: &Outputs,
    ) -> Result<Vec<Outboxed>, Denied> {
        let highest = match grant.order {
            GroupOrder::Key => &mut self.slices[at].progress.claim,
            _ => &mut self.last_claim.1,
        };
        if *highest != outputs.claim {
            return Err(Denied::Unclaimed);
        }
        *highest += 1;
        let outboxed = outputs.batches.iter().map(|(stream, records)| {
            let outbox = self.outboxes.entry(stream.clone()).or_default();
            let (after, bytes) =
                (outbox.last(), records.iter().map(|it| it.as_bytes().len() as u64).sum::<u64>());
            let batch = OutboxBatch { after, token: outputs.token, records: records.clone() };
            outbox.batches.push_back((batch, bytes + OUTBOX_BATCH_OVERHEAD));
            Outboxed { after, bytes: outbox.bytes() }
        });
        Ok(outboxed.collect())
    }
}
