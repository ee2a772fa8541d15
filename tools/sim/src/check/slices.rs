//! Checks what slices add: elastic-drain, a lag that is exact when they stand at different positions, and that no member
//! which does not know them reads a shard that has some.

use rsc_model::Shard;
use rsc_protocol::http::GroupShards;
use rsc_protocol::shard::{Grant, Inspected, ShardRef};
use rsc_protocol::{EntryId, GroupName, GroupOrder, MemberId, ShardKey, Slice};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::{Pid, Serial};
use crate::limits::SHARE_WITHIN;
use crate::oracle::Drain;
use crate::promise::Promise;
use crate::world::World;

/// One slice in a group's status.
pub(super) struct SliceRow<'a> {
    pub(super) slice: Slice,
    pub(super) owner: Option<&'a MemberId>,
    pub(super) target: Option<&'a MemberId>,
    pub(super) revoking: bool,
}

/// A group's slices. A shard that lists none is one.
pub(super) fn slices_of(view: &GroupShards) -> impl Iterator<Item = SliceRow<'_>> {
    view.shards.iter().flat_map(|shard| {
        let whole = shard.slices.is_empty().then_some(SliceRow {
            slice: Slice::whole(shard.shard_index),
            owner: shard.owner.as_ref(),
            target: shard.target_owner.as_ref(),
            revoking: shard.revoking,
        });
        whole.into_iter().chain(shard.slices.iter().map(|it| SliceRow {
            slice: Slice { shard: shard.shard_index, keys: it.keys },
            owner: it.owner.as_ref(),
            target: it.target_owner.as_ref(),
            revoking: it.revoking,
        }))
    })
}

/// The groups that have slices in a shard, each with whether it holds keys there.
fn sliced_groups(key: &ShardKey, shard: &Shard) -> Vec<(GroupName, bool)> {
    let inspect = |incarnation| shard.inspect(&ShardRef { key: key.clone(), incarnation });
    let Some(Inspected::Found(view)) = shard.incarnation().map(inspect) else { return Vec::new() };
    view.groups.into_iter().filter(|it| !it.slices.is_empty()).map(|it| (it.name, it.held.keys > 0)).collect()
}

impl World {
    pub(crate) fn is_ordered_by_key(&self, group: &GroupName) -> bool {
        let view = self.oracle.model(group).and_then(|model| model.view.as_ref());
        view.is_some_and(|view| view.group.order == GroupOrder::Key)
    }

    /// A command has changed a group's status.
    pub(super) fn note_slices(&mut self, before: &GroupShards, after: &GroupShards) {
        let (was, is) = (&before.group, &after.group);
        let parts = |view| slices_of(view).filter(|row| !row.slice.is_whole()).count();
        if was.may_have_slices && !is.may_have_slices {
            self.hit(Probe::Drained);
        } else if is.order == GroupOrder::Key
            && was.generation == is.generation
            && parts(before) != parts(after)
        {
            self.hit(if parts(after) > parts(before) { Probe::Split } else { Probe::Merge });
        }
    }

    pub(crate) fn note_lost_slices(&mut self, key: &ShardKey, lost: &Shard) {
        for (_, holds_keys) in sliced_groups(key, lost) {
            self.hit(if holds_keys { Probe::HeldLost } else { Probe::SlicesLost });
        }
    }

    /// A member that knows no slices reads this shard, and would repeat or overtake their records.
    pub(crate) fn check_old_reader(&mut self, key: &ShardKey, group: &GroupName) {
        if !self.oracle.model(group).is_some_and(|model| model.held.had_slices) {
            return;
        }
        self.hit(Probe::OldReadmitted);
        let has_slices =
            sliced_groups(key, &self.redis.nodes[key].shard).iter().any(|(name, _)| name == group);
        if has_slices && !self.oracle.recovery.has_lost_data() {
            self.fail(Promise::KeyOrder, format!("an old member of {group} reads {key}, which has slices"));
        }
    }

    /// The lag is the held records, and those that no commit of their key has passed. The readers' own counts make it
    /// exact, unless records or positions have changed behind their backs.
    pub(super) fn check_lag(&mut self, grant: &Grant, committed: Option<EntryId>) {
        if self.oracle.recovery.has_lost_data()
            || self.plan.has(Feature::DropOldest)
            || self.is_mixed(&grant.group)
        {
            return;
        }
        let (key, view) = (&grant.shard.key, self.redis.view(&grant.shard));
        let Some(group) = view.as_ref().and_then(|view| view.group(&grant.group)) else { return };
        let Some(model) = self.oracle.models.iter_mut().find(|model| model.counts(grant)) else { return };
        let commits = model.commits.entry(key.clone()).or_default();
        commits.extend(committed.map(|through| (grant.slice.keys, through)));
        commits.retain(|(_, through)| *through > group.position);
        let shard = &self.redis.nodes[key].shard;
        let unread = shard.entries().filter(|entry| entry.id > group.position).filter(|entry| {
            let hash = || self.oracle.sends[Serial::of(&entry.record).0].key_hash();
            !commits.iter().rev().any(|(keys, through)| entry.id <= *through && keys.contains(hash()))
        });
        let (unread, held) = (unread.count() as u64, shard.held_records(&grant.group).count() as u64);
        if !commits.is_empty() {
            self.hit(Probe::UnevenLag);
        }
        if group.lag != Some(unread + held) {
            let (name, lag) = (&grant.group, group.lag);
            self.fail(
                Promise::Sanity,
                format!("{name} has {unread} unread and {held} held in {key}, but the lag {lag:?}"),
            );
        }
    }

    /// A backlog begins with the next record. Each member of these groups must soon work on it.
    pub(crate) fn check_drain(&mut self, groups: Vec<GroupName>) {
        self.oracle.drain = Some(Drain { first: Serial(self.sent()), workers: Default::default() });
        self.after(SHARE_WITHIN, move |world| {
            let Some(Drain { workers, .. }) = world.oracle.drain.take() else { return };
            let members = world.pids(|actor| actor.member().is_some_and(|(group, _)| groups.contains(group)));
            match members.iter().find(|pid| !workers.contains(pid)) {
                Some(pid) => world.fail(Promise::ElasticDrain, format!("{pid} has no share of the backlog")),
                None if members.len() > groups.len() => world.hit(Probe::Shared),
                None => {}
            }
        });
    }

    pub(super) fn note_share(&mut self, pid: Pid, serial: Serial) {
        if let Some(drain) = self.oracle.drain.as_mut().filter(|drain| serial >= drain.first) {
            drain.workers.insert(pid);
        }
    }
}
