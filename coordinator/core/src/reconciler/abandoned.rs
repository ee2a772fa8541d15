//! Finds pending entries that a shard's unguarded owner does not hold, and so will never acknowledge.
//!
//! The remedy is a rewind, which redelivers records. So a consumer name that may be the owner's own causes only a
//! bounded number of rewinds: an owner that is slow, or leaves a failed entry pending, never loops for ever.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{EntryId, GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex};

use crate::command::Finding;
use crate::group::Group;
use crate::heartbeat::MemberKind;
use crate::limits;
use crate::stream::Stream;

/// One shard's groups that have had an unguarded owner.
#[derive(Debug, Default)]
pub(super) struct AbandonedEntries(BTreeMap<GroupName, Watch>);

#[derive(Debug)]
struct Watch {
    incarnation: Incarnation,
    owner: MemberId,
    previous_owner: Option<MemberId>,
    epoch: GrantEpoch,
    /// Each consumer's oldest entries, and when each was first seen in this epoch.
    held: BTreeMap<(String, EntryId), Duration>,
    /// The names that may be the owner's and have caused a rewind, each with the entry of its last.
    rewound_for: BTreeMap<String, EntryId>,
    /// This epoch needs a rewind.
    due: bool,
}

impl AbandonedEntries {
    /// Takes in the view from an inspection.
    pub(super) fn observe(&mut self, stream: &Stream, index: ShardIndex, view: &ShardView, now: Duration) {
        self.0.retain(|name, it| stream.groups.get(name).is_some_and(|to| to.incarnation == it.incarnation));
        for group in stream.groups.values() {
            let epoch = group.epoch_of(index);
            let seen = group.seen_in(view).filter(|seen| seen.epoch == epoch);
            let Some((owner, seen)) = group.unguarded_owner(index).zip(seen) else { continue };
            let watch = self.0.entry(group.name.clone()).or_insert_with(|| Watch {
                incarnation: group.incarnation,
                owner: owner.clone(),
                previous_owner: None,
                epoch,
                held: BTreeMap::new(),
                rewound_for: BTreeMap::new(),
                due: false,
            });
            if watch.owner != *owner {
                watch.previous_owner = Some(std::mem::replace(&mut watch.owner, owner.clone()));
                watch.rewound_for.clear();
            }
            if watch.epoch != epoch {
                (watch.epoch, watch.due) = (epoch, false);
                watch.held.clear();
            }
            watch.observe(group, index, &seen.holders, now);
        }
    }

    /// The rewinds that are due and have not been ordered yet.
    pub(super) fn findings(&self, stream: &Stream, shard: ShardIndex) -> impl Iterator<Item = Finding> {
        self.0.iter().filter(|(_, watch)| watch.due).filter_map(move |(name, &Watch { epoch, .. })| {
            let still_applies = stream.groups.get(name)?.may_rewind(shard, epoch);
            still_applies.then(|| Finding::Abandoned { group: name.clone(), shard, epoch })
        })
    }
}

impl Watch {
    fn observe(&mut self, group: &Group, shard: ShardIndex, holders: &[(String, EntryId)], now: Duration) {
        self.held =
            holders.iter().map(|it| (it.clone(), self.held.get(it).copied().unwrap_or(now))).collect();
        let Some(kind) = group.members.get(&self.owner).map(|owner| owner.process.kind) else { return };
        let deadline =
            Duration::from_millis(group.rebalance_timeout_ms_of(kind)).max(limits::ABANDONED_AFTER);
        for ((name, entry), &since) in
            self.held.iter().filter(|(_, it)| now >= **it + limits::ABANDONED_AFTER)
        {
            let is_owner = name == self.owner.as_str();
            let is_member = name
                .parse::<MemberId>()
                .is_ok_and(|id| group.members.contains_key(&id) || self.previous_owner.as_ref() == Some(&id));
            if is_member && !is_owner {
                self.due = true;
                continue;
            }
            let last = self.rewound_for.get(name);
            // A version 1 member reads under its member id, so any other name is certainly not the owner. A protocol 2
            // member may read under any name, so each unknown name counts as another consumer only once.
            let is_other_consumer = !is_owner && (kind == MemberKind::V1 || last.is_none());
            // On a removed shard, even the owner's entries are redelivered after the rebalance timeout.
            let holds_up_reshard = group.extra_shards.contains(&shard) && now >= since + deadline;
            let has_room =
                is_owner || last.is_some() || self.rewound_for.len() < limits::ABANDONING_CONSUMERS;
            if (is_other_consumer || holds_up_reshard) && has_room && last != Some(entry) {
                self.rewound_for.insert(name.clone(), *entry);
                self.due = true;
            }
        }
    }
}
