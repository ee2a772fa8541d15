//! Applies what the leader found in Redis.
//!
//! A finding may be late, repeated or from a deposed leader. So each names the state that it was decided from, and
//! does nothing if that has changed.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{Incarnation, MinReplicas, ShardIndex};

use super::{Loss, State};
use crate::changes::{Event, Tx};
use crate::command::Finding;
use crate::layout::Checkpoint;
use crate::limits;
use crate::rejection::Rejection;

impl State {
    pub(super) fn apply_finding(&mut self, incarnation: Incarnation, finding: Finding, tx: &mut Tx) {
        let stream = self.streams.get_mut(&tx.changes.stream).filter(|it| it.incarnation == incarnation);
        match (finding, stream) {
            (Finding::Loss { number, cause }, _) => self.record_loss(number, cause, tx),
            (Finding::LossyShards { number, shards }, _) => {
                self.record_lossy_shards((number, incarnation), &shards, tx)
            }
            (Finding::Checkpoints(all), _) => self.record_checkpoints(&all),
            (Finding::Purged, _) => tx.changes.review = self.tombstones.remove(&incarnation).is_some(),
            (_, None) => {}
            (Finding::Synced { spec_version, cuts }, Some(stream)) => stream.confirm(spec_version, &cuts, tx),
            (Finding::Replicated, Some(stream)) => {
                if stream.settings.replicas() == MinReplicas::AUTO {
                    stream.settings.min_replicas = 1;
                    tx.publish_and_sync();
                }
            }
            (Finding::Batches { since, held }, Some(stream)) => stream.note_batches(since, held, tx),
            (Finding::Rewound(shards), Some(stream)) => {
                for group in stream.groups.values_mut().filter(|group| group.unguarded > 0) {
                    shards.iter().for_each(|(&shard, &synced)| group.confirm_grant(shard, synced, tx));
                }
            }
            (Finding::Abandoned { group, shard, epoch }, Some(stream)) => {
                if let Some(group) = stream.groups.get_mut(&group) {
                    group.rewind(shard, epoch, tx);
                }
            }
            (Finding::Failed { since, occupied, cause }, Some(stream)) => {
                if !stream.awaited().any(|awaited| awaited == since) {
                    return;
                }
                tx.changes.events.push(Event::Undone { cause: cause.clone() });
                if stream.reshard.as_ref().is_some_and(|reshard| reshard.since == since) {
                    return stream.abort_reshard(Some(cause), tx);
                }
                let fail = if occupied { Rejection::KeyTaken } else { Rejection::RedisFailed };
                let cause = fail(stream.name.clone(), cause);
                if !stream.ready && incarnation.0 == since.0 {
                    return self.remove_stream(&cause, tx);
                }
                stream.groups.retain(|_, group| group.incarnation.0 != since.0);
                tx.publish_and_sync();
                self.undo(Incarnation(since.0), &cause);
            }
            (Finding::Read { group, reset, from, to, extra_shards }, Some(stream)) => {
                if let Ok((group, layout)) = stream.group_mut(&group)
                    && (group.reset_at, group.reset, group.generation) == (reset, None, from)
                    && (from..=layout.published()).contains(&to)
                {
                    group.advance(to, extra_shards, layout, tx);
                }
            }
            (Finding::Repeated { group, since }, Some(stream)) => {
                if let Ok((group, layout)) = stream.group_mut(&group) {
                    group.finish_repeats(since, layout, tx);
                }
            }
            (Finding::Moved { group, version }, Some(stream)) => {
                if let Ok((group, layout)) = stream.group_mut(&group) {
                    group.finish_move(version, layout, tx);
                }
            }
            (Finding::Slices(groups), Some(stream)) => {
                for (group, found) in groups {
                    if let Ok((group, layout)) = stream.group_mut(&group) {
                        group.note_slices(found, layout, tx);
                    }
                }
            }
            (Finding::Trimmed(generation), Some(stream)) => stream.prune(generation, tx),
            (Finding::Unused { generation, shards }, Some(stream)) => {
                if generation == stream.layout.published() {
                    stream.retire(&stream.unused() & &shards, tx);
                }
            }
            (Finding::Retired(results), Some(stream)) => stream.finish_retiring(results, tx),
        }
    }

    pub(super) fn record_loss(&mut self, number: u64, cause: String, tx: &mut Tx) {
        if number != self.loss_count() + 1 {
            return;
        } else if self.losses.len() >= limits::LOSS_HISTORY {
            self.losses.remove(0);
        }
        tx.changes.review = true;
        tx.changes.events.push(Event::Loss { cause: cause.clone() });
        let stream = tx.changes.stream.clone();
        self.losses.push(Loss { number, at_ms: tx.at_ms, stream, cause, other_streams: BTreeSet::new() });
    }

    /// Adds the command's stream to an incident. Its routing changes, which makes its producers check their writes.
    fn record_lossy_shards(
        &mut self,
        (number, incarnation): (u64, Incarnation),
        shards: &BTreeMap<ShardIndex, Checkpoint>,
        tx: &mut Tx,
    ) {
        let stream = self.streams.get_mut(&tx.changes.stream).filter(|it| it.incarnation == incarnation);
        let Some(stream) = stream.and_then(|stream| stream.raise_checkpoints(shards).then_some(stream))
        else {
            return;
        };
        stream.loss_count += 1;
        tx.changes.routing = true;
        stream.groups.values_mut().for_each(|group| group.note_loss(tx));
        let loss = self.losses.iter_mut().find(|loss| loss.number == number && loss.stream != stream.name);
        loss.into_iter().for_each(|loss| _ = loss.other_streams.insert(stream.name.clone()));
    }

    /// Nobody waits for checkpoints, so they do not raise the version.
    fn record_checkpoints(&mut self, all: &BTreeMap<Incarnation, BTreeMap<ShardIndex, Checkpoint>>) {
        for stream in self.streams.values_mut() {
            if let Some(shards) = all.get(&stream.incarnation) {
                stream.raise_checkpoints(shards);
            }
        }
    }
}
