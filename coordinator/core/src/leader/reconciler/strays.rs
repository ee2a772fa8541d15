//! Notices pending entries that a shard's unguarded owner does not hold, and so will never acknowledge.
//!
//! Entries under the owner's member id never count, however old. But an owner may read under another name,
//! so a name that is not known to be another member's causes at most one rewind for each owner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{EntryId, GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex};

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
    /// The other consumers' oldest entries, and when each was first seen in this epoch.
    held: BTreeMap<(String, EntryId), Duration>,
    /// Names that have had their one rewind.
    spent: BTreeSet<String>,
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
                spent: BTreeSet::new(),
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
            watch.observe(group, &seen.holders, now);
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
    fn observe(&mut self, group: &Group, holders: &[(String, EntryId)], now: Duration) {
        let others = holders.iter().filter(|(name, _)| name != self.owner.as_str());
        self.held = others.map(|it| (it.clone(), self.held.get(it).copied().unwrap_or(now))).collect();
        for ((name, _), _) in self.held.iter().filter(|(_, since)| now >= **since + tuning::STRAY_AFTER) {
            let is_member = name
                .parse::<MemberId>()
                .is_ok_and(|id| group.members.contains_key(&id) || self.previous_owner.as_ref() == Some(&id));
            self.due |=
                is_member || (self.spent.len() < tuning::STRAY_NAMES && self.spent.insert(name.clone()));
        }
    }
}
