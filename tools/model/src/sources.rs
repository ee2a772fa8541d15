//! `update_source.lua`, `producers.lua` and `outputs.lua`.

use std::time::Duration;

use rsc_protocol::limits::OUTBOX_BATCH_OVERHEAD;
use rsc_protocol::shard::{
    Denied, Grant, OutboxBatch, Outboxed, Outputs, ProducerDetail, ShardRef, SourceName, SourceState,
    UpdateSource,
};
use rsc_protocol::{GroupOrder, ProducerName, StreamName};

use crate::Shard;
use crate::guard::GuardState;
use crate::slices::GuardGroup;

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
