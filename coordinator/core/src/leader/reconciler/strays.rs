//! Notices pending entries that a shard's unguarded owner does not hold, and so will never acknowledge.
//!
//! A rewind repeats records, so a holder that may be the owner causes only few. An owner that is slow, or that
//! leaves a failed entry pending, is never sent round in a circle.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{EntryId, GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex};

use crate::beat::Kind;
use crate::group::Group;
use crate::state::Stream;
use crate::{Finding, tuning};

/// One shard's groups that have had an unguarded owner.
#[derive(Debug, Default)]
pub(super) struct Strays(BTreeMap<GroupName, Watch>);

#[derive(Debug)]
struct Watch {
    incarnation: Incarnation,
    owner: MemberId,
    previous_owner: Option<MemberId>,
    epoch: GrantEpoch,
    /// Each consumer's oldest entries, and when each was first seen in this epoch.
    held: BTreeMap<(String, EntryId), Duration>,
    /// The names that may be the owner's and have caused a rewind, each with the entry of its last.
    spent: BTreeMap<String, EntryId>,
    /// This epoch needs a rewind.
    due: bool,
}

impl Strays {
    /// Takes in the view of an audit.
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
                spent: BTreeMap::new(),
                due: false,
            });
            if watch.owner != *owner {
                watch.previous_owner = Some(std::mem::replace(&mut watch.owner, owner.clone()));
                watch.spent.clear();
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
            let stands = stream.groups.get(name)?.may_rewind(shard, epoch);
            stands.then(|| Finding::Stranded { group: name.clone(), shard, epoch })
        })
    }
}

impl Watch {
    fn observe(&mut self, group: &Group, shard: ShardIndex, holders: &[(String, EntryId)], now: Duration) {
        self.held =
            holders.iter().map(|it| (it.clone(), self.held.get(it).copied().unwrap_or(now))).collect();
        let Some(kind) = group.members.get(&self.owner).map(|owner| owner.process.kind) else { return };
        let deadline = Duration::from_millis(group.rebalance_timeout_ms_of(kind)).max(tuning::STRAY_AFTER);
        for ((name, entry), &since) in self.held.iter().filter(|(_, it)| now >= **it + tuning::STRAY_AFTER) {
            let is_owner = name == self.owner.as_str();
            let is_member = name
                .parse::<MemberId>()
                .is_ok_and(|id| group.members.contains_key(&id) || self.previous_owner.as_ref() == Some(&id));
            if is_member && !is_owner {
                self.due = true;
                continue;
            }
            let last = self.spent.get(name);
            // Version 1 reads under its member id, so another name is a stranger's each time.
            let is_stranger = !is_owner && (kind == Kind::V1 || last.is_none());
            // A removed shard is being given up, which gets no longer than any revocation.
            let holds_up_reshard = group.stragglers.contains(&shard) && now >= since + deadline;
            let has_room = is_owner || last.is_some() || self.spent.len() < tuning::STRAY_NAMES;
            if (is_stranger || holds_up_reshard) && has_room && last != Some(entry) {
                self.spent.insert(name.clone(), *entry);
                self.due = true;
            }
        }
    }
}
