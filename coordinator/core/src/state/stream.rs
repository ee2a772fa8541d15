//! A stream, and what each of its shards should be in Redis.
//!
//! Whatever a guard must learn raises a *stamp*: the stream's if it concerns every shard, else the
//! shard's. A shard's spec carries the higher of the two, so a late sync is always an older one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rsc_protocol::shard::{Delta, Gate, GroupSpec, ShardRef, ShardSpec};
use rsc_protocol::{
    EntryId, Generation, GroupName, Incarnation, ShardIndex, StreamName, StreamSettings, Version,
};
use serde::{Deserialize, Serialize};

use super::Layout;
use super::reshard::{Migration, Reshard};
use crate::Rejection;
use crate::changes::Tx;
use crate::group::Group;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) name: StreamName,
    pub(crate) incarnation: Incarnation,
    /// False until Redis has it. Clients do not see it before.
    pub(crate) live: bool,
    /// Its last change that clients can see.
    pub(crate) version: Version,
    /// Its last change that every guard must learn.
    pub(crate) stamp: Version,
    /// The stamp that every guard is known to have learned.
    pub(crate) synced: Version,
    pub(crate) settings: StreamSettings,
    pub(crate) layout: Layout,
    /// The reshard that has not yet published its generation.
    pub(crate) reshard: Option<Reshard>,
    /// Oldest first.
    pub(crate) migrations: VecDeque<Migration>,
    pub(crate) groups: BTreeMap<GroupName, Group>,
    /// Rises whenever shards are found to have lost data.
    #[serde(default)]
    pub(crate) loss_count: u64,
}

impl Stream {
    pub(super) fn new(settings: StreamSettings, layout: Layout, tx: &mut Tx) -> Self {
        tx.restamp();
        Self {
            name: tx.changes.stream.clone(),
            incarnation: Incarnation(tx.version.0),
            live: false,
            version: tx.version,
            stamp: tx.version,
            synced: Version(0),
            settings,
            layout,
            reshard: None,
            migrations: VecDeque::new(),
            groups: BTreeMap::new(),
            loss_count: 0,
        }
    }

    pub(crate) fn live_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(|group| group.live)
    }

    pub(crate) fn group(&self, name: &GroupName) -> Result<&Group, Rejection> {
        let unknown = || Rejection::UnknownGroup(self.name.clone(), name.clone());
        self.groups.get(name).filter(|group| group.live).ok_or_else(unknown)
    }

    pub(super) fn group_mut(&mut self, name: &GroupName) -> Result<(&mut Group, &Layout), Rejection> {
        let unknown = || Rejection::UnknownGroup(self.name.clone(), name.clone());
        Ok((self.groups.get_mut(name).filter(|group| group.live).ok_or_else(unknown)?, &self.layout))
    }

    pub(crate) fn shard_ref(&self, shard: ShardIndex) -> Option<ShardRef> {
        Some(ShardRef { key: self.layout.key(shard)?.clone(), incarnation: self.incarnation })
    }

    /// The version of a shard's spec.
    pub(crate) fn stamp_of(&self, shard: ShardIndex) -> Version {
        self.layout.shards.get(&shard).map_or(self.stamp, |shard| shard.stamp.max(self.stamp))
    }

    /// With `changes`, the spec has only those groups.
    pub(crate) fn spec(
        &self,
        index: ShardIndex,
        cluster: &Arc<str>,
        changes: Option<(Vec<GroupSpec>, Delta)>,
    ) -> Option<ShardSpec> {
        let shard = self.layout.shards.get(&index)?;
        let (groups, delta) = changes.unzip();
        let gate = match &self.reshard {
            Some(reshard) if reshard.sealing => Gate::Sealed,
            _ if index.0 < self.layout.count() => Gate::Open,
            _ => Gate::Closed,
        };
        Some(ShardSpec {
            shard: self.shard_ref(index)?,
            cluster: cluster.clone(),
            version: self.stamp_of(index),
            fresh: shard.fresh,
            generation: self.layout.published(),
            gate,
            cuts: shard.cuts.clone(),
            max_len: self.settings.max_len,
            overflow: self.settings.overflow,
            groups: groups.unwrap_or_else(|| self.groups.values().map(|group| group.spec(index)).collect()),
            delta,
        })
    }

    /// The versions at which the creates and the reshard phase that wait for Redis began. These can be given up.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = Version> {
        let stream = (!self.live && !self.is_being_adopted()).then_some(self.incarnation);
        let groups = self.groups.values().filter(|group| !group.live).map(|group| group.incarnation);
        let creates = stream.into_iter().chain(groups).map(|incarnation| Version(incarnation.0));
        creates.chain(self.reshard.as_ref().map(|reshard| reshard.since))
    }

    /// Every kept shard has been synced to `stamp`: all that waited for that goes on.
    pub(super) fn confirm(&mut self, stamp: Version, cuts: &BTreeMap<ShardIndex, EntryId>, tx: &mut Tx) {
        let publishes =
            self.reshard.as_ref().is_some_and(|reshard| reshard.sealing && reshard.since <= stamp);
        let lacks_cut = || (0..self.layout.count()).any(|index| !cuts.contains_key(&ShardIndex(index)));
        if stamp <= self.synced || stamp > self.stamp || (publishes && lacks_cut()) {
            return;
        }
        self.synced = stamp;
        tx.changes.review = true;
        if !self.live {
            self.live = true;
            self.layout.provisioned();
            tx.changes.routing = true;
        }
        for group in self.groups.values_mut() {
            group.confirm_reset(stamp, &self.layout, tx);
        }
        self.advance_reshard(cuts, tx);
    }

    pub(super) fn retarget_groups(&mut self, tx: &mut Tx) {
        for group in self.groups.values_mut() {
            group.retarget(&self.layout, tx);
        }
    }

    /// The oldest generation that a group or one of its readers is still in.
    pub(crate) fn oldest_in_use(&self) -> Generation {
        let oldest = |group: &Group| match group.outdated {
            0 => group.generation,
            _ => group.grants.values().filter_map(|grant| grant.generation).fold(group.generation, Ord::min),
        };
        self.groups.values().map(oldest).fold(self.layout.published(), Ord::min)
    }

    pub(super) fn prune(&mut self, trimmed: Generation, tx: &mut Tx) {
        let oldest = trimmed.min(self.oldest_in_use());
        if oldest > self.layout.oldest {
            self.layout.prune(oldest);
            tx.changes.review = true;
        }
    }

    /// The removed shards that no group reads, holds or has yet to reach.
    pub(crate) fn unused(&self) -> BTreeSet<ShardIndex> {
        let first = match self.reshard {
            Some(_) => return BTreeSet::new(),
            None => self.layout.widest_since(self.oldest_in_use()),
        };
        let in_use = |index: &ShardIndex| {
            self.groups.values().any(|group| group.target.has(*index) || group.grants.contains_key(index))
        };
        self.layout
            .kept()
            .map(|(index, _)| index)
            .filter(|index| index.0 >= first && !in_use(index))
            .collect()
    }

    pub(super) fn retire(&mut self, shards: impl IntoIterator<Item = ShardIndex>, tx: &mut Tx) {
        for index in shards {
            if let Some(shard) = self.layout.shards.get_mut(&index) {
                shard.retiring = Some(tx.version);
                shard.checkpoint.reset();
                tx.changes.shards.insert(index);
                tx.changes.review = true;
            }
        }
    }

    pub(super) fn finish_retiring(&mut self, results: BTreeMap<ShardIndex, (Version, bool)>, tx: &mut Tx) {
        for (index, (ordered, gone)) in results {
            let Some(shard) = self.layout.shards.get_mut(&index).filter(|it| it.retiring == Some(ordered))
            else {
                continue;
            };
            if gone {
                self.layout.shards.remove(&index);
            } else {
                shard.retiring = None;
                shard.fresh = false;
            }
            tx.changes.shards.insert(index);
            tx.changes.review = true;
        }
        if tx.changes.review {
            self.retarget_groups(tx);
        }
    }

    /// Ends a command by stamping what it changed.
    pub(super) fn finish(&mut self, tx: &mut Tx) {
        if tx.changes.review {
            self.deprecate_migrations(tx);
        }
        if tx.changes.routing {
            self.version = tx.version;
        }
        if tx.changes.all_shards {
            self.stamp = tx.version;
        }
        for index in &tx.changes.shards {
            if let Some(shard) = self.layout.shards.get_mut(index) {
                shard.stamp = tx.version;
            }
        }
    }
}
