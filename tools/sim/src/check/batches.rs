//! No member that reads Redis itself is given a packed batch, which it would take for one record: part of no-loss.
//!
//! A loss of data can bring batches back, or a guard that still takes them, so nothing is promised after one.

use rsc_protocol::shard::Append;
use rsc_protocol::{EntryId, GroupName, MemberId, ShardKey, StreamFormat};

use crate::coverage::Probe;
use crate::promise::Promise;
use crate::world::World;

impl World {
    /// Whether a shard of the present stream has a batch.
    pub(crate) fn holds_batches(&self) -> bool {
        let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
        shards.iter().any(|(_, shard)| {
            let node = self.redis.nodes.get(&shard.key);
            node.is_some_and(|it| it.shard.has_batches() && it.shard.incarnation() == Some(shard.incarnation))
        })
    }

    /// The coordinators must never take a stream for free of batches while it has one.
    pub(super) fn check_batches_known(&mut self) {
        let admits = || self.coordinator.state.stream(&self.stream).is_ok_and(|it| !it.may_hold_batches);
        if !self.oracle.recovery.has_lost_data() && self.holds_batches() && admits() {
            self.fail(
                Promise::NoLoss,
                "members that read Redis are admitted, and a shard holds a batch".into(),
            );
        }
    }

    /// A shard has just stored this append, from the id `first` on.
    pub(crate) fn check_append(&mut self, append: &Append, first: EntryId) {
        if self.redis.nodes[&append.shard.key].shard.is_inside_batch(first) {
            self.hit(Probe::Batch);
            self.check_batches_known();
        } else if append.format == StreamFormat::Packed && append.records.len() > 1 {
            self.hit(Probe::PackedAsPlain);
        }
    }

    /// `XREADGROUP` returned a batch. Nothing can stop a process that is no longer a member from asking.
    pub(crate) fn check_unguarded_batch(&mut self, member: &(GroupName, MemberId)) {
        if self.is_listed_as_unguarded(member) && !self.oracle.recovery.has_lost_data() {
            self.fail(Promise::NoLoss, format!("{member:?} reads Redis itself, and was given a batch"));
        }
        self.hit(Probe::DroppedBatch);
    }

    /// Whether the group has this member, and no process of an SDK has used its id.
    pub(crate) fn is_listed_as_unguarded(&self, member: &(GroupName, MemberId)) -> bool {
        let view = self.oracle.model(&member.0).and_then(|model| model.view.as_ref());
        view.is_some_and(|it| it.group.current_assignment_summary.contains_key(&member.1))
            && !self.oracle.guarded.contains(member)
    }

    /// Counts `probe` if the record `id` is inside a batch.
    pub(super) fn note_position(&mut self, probe: Probe, key: &ShardKey, id: EntryId) {
        if self.redis.nodes[key].shard.is_inside_batch(id) {
            self.hit(probe);
        }
    }
}
