//! A stream, and what each of its shards should be in Redis.
//!
//! Any change that a guard must learn raises a *spec version*: the stream's if it concerns every shard, and else the
//! shard's own. A sync carries the higher of the two, so the guard can tell that a delayed sync is stale.

mod autoscale;
mod held_keys;
mod packing;
mod reshard;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rsc_protocol::http::HeartbeatStatus;
use rsc_protocol::shard::{Delta, Gate, GroupSpec, ShardRef, ShardSpec};
use rsc_protocol::{
    Generation, GroupName, GroupOrder, Incarnation, ShardIndex, StreamFormat, StreamName, StreamSettings,
    Version,
};
use serde::{Deserialize, Serialize};

use self::autoscale::Decisions;
pub(crate) use self::packing::Packing;
use crate::changes::Tx;
use crate::group::Group;
use crate::heartbeat::{Heartbeat, Intent, Refusal};
use crate::layout::{Checkpoint, Layout};
use crate::migration::{Migration, Phase, Reshard};
use crate::rejection::Rejection;
use crate::stored::remote;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) name: StreamName,
    pub(crate) incarnation: Incarnation,
    /// False until Redis has it. Clients do not see it before.
    pub(crate) ready: bool,
    /// The version of its last change that clients can see.
    pub(crate) version: Version,
    /// The version of its last change that every guard must learn.
    pub(crate) spec_version: Version,
    /// The spec version that every guard is known to have learned.
    pub(crate) synced: Version,
    #[serde(with = "remote::StreamSettings")]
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
    #[serde(default)]
    pub(crate) packing: Packing,
    #[serde(default)]
    pub(crate) decisions: Decisions,
}

impl Stream {
    pub(crate) fn new(settings: StreamSettings, layout: Layout, tx: &mut Tx) -> Self {
        tx.publish_and_sync();
        Self {
            name: tx.changes.stream.clone(),
            incarnation: Incarnation(tx.version.0),
            ready: false,
            version: tx.version,
            spec_version: tx.version,
            synced: Version(0),
            settings,
            layout,
            reshard: None,
            migrations: VecDeque::new(),
            groups: BTreeMap::new(),
            loss_count: 0,
            packing: if settings.format == StreamFormat::Packed { Packing::Packed } else { Packing::Never },
            decisions: Decisions::default(),
        }
    }

    /// Whether it was adopted, and Redis does not have all its guards yet.
    pub(crate) fn is_being_adopted(&self) -> bool {
        !self.ready && self.layout.shards.values().all(|shard| !shard.fresh)
    }

    pub(crate) fn ready_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(|group| group.ready)
    }

    pub(crate) fn group(&self, name: &GroupName) -> Result<&Group, Rejection> {
        let unknown = || Rejection::UnknownGroup(self.name.clone(), name.clone());
        self.groups.get(name).filter(|group| group.ready).ok_or_else(unknown)
    }

    pub(crate) fn group_mut(&mut self, name: &GroupName) -> Result<(&mut Group, &Layout), Rejection> {
        let unknown = || Rejection::UnknownGroup(self.name.clone(), name.clone());
        Ok((self.groups.get_mut(name).filter(|group| group.ready).ok_or_else(unknown)?, &self.layout))
    }

    /// Why a member may not join `group`, if it could not read the stream or keep the group's order.
    ///
    /// Its other heartbeats are answered as those of any unknown member, which makes it drop its shards first.
    pub(crate) fn refusal(&self, group: &Group, heartbeat: &Heartbeat) -> Option<Refusal> {
        if heartbeat.intent != Intent::Join {
            return None;
        } else if heartbeat.process.key_order || !group.may_have_slices() {
            return self.format_refusal(heartbeat);
        }
        let (stream, name) = (&self.name, &group.name);
        let (state, remedy) = match group.order() {
            GroupOrder::Key => {
                ("is ordered by key", format!("run `rscctl group update {stream} {name} --order shard`"))
            }
            GroupOrder::Shard => (
                "still has slices or held keys from when it was ordered by key",
                "join again once such a consumer has caught up with them".to_owned(),
            ),
        };
        let flaw =
            if heartbeat.process.guarded() { "is from an earlier release" } else { "reads Redis itself" };
        let cause = format!(
            "group `{name}` {state}, and a member that {flaw} would handle a key's records out of order; consume \
             with the current SDK's handlers or `rscctl consume`, or {remedy}"
        );
        Some((HeartbeatStatus::UnsupportedProtocol, cause))
    }

    pub(crate) fn shard_ref(&self, shard: ShardIndex) -> Option<ShardRef> {
        Some(ShardRef { key: self.layout.key(shard)?.clone(), incarnation: self.incarnation })
    }

    /// The version of a shard's spec.
    pub(crate) fn spec_version_of(&self, shard: ShardIndex) -> Version {
        self.layout
            .shards
            .get(&shard)
            .map_or(self.spec_version, |shard| shard.spec_version.max(self.spec_version))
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
            version: self.spec_version_of(index),
            fresh: shard.fresh,
            generation: self.layout.published(),
            gate,
            cuts: shard.cuts.clone(),
            max_len: self.settings.max_len,
            overflow: self.settings.overflow,
            format: self.settings.format,
            layout: self.packing.guard_layout(),
            groups: groups.unwrap_or_else(|| self.groups.values().map(|group| group.spec(index)).collect()),
            delta,
        })
    }

    /// The operations that wait for Redis and can be aborted (creates, and a phase of a reshard), each as the version
    /// at which it began.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = Version> {
        let stream = (!self.ready && !self.is_being_adopted()).then_some(self.incarnation);
        let groups = self.groups.values().filter(|group| !group.ready).map(|group| group.incarnation);
        let creates = stream.into_iter().chain(groups).map(|incarnation| Version(incarnation.0));
        creates.chain(self.reshard.as_ref().map(|reshard| reshard.since))
    }

    pub(crate) fn retarget_groups(&mut self, tx: &mut Tx) {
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

    pub(crate) fn prune(&mut self, trimmed: Generation, tx: &mut Tx) {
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
            self.groups.values().any(|group| group.target.has(*index) || group.is_granted(*index))
        };
        self.layout
            .kept()
            .map(|(index, _)| index)
            .filter(|index| index.0 >= first && !in_use(index))
            .collect()
    }

    /// Orders the deletion of shards, which Redis carries out only if they are empty.
    pub(crate) fn retire(&mut self, shards: impl IntoIterator<Item = ShardIndex>, tx: &mut Tx) {
        for index in shards {
            if let Some(shard) = self.layout.shards.get_mut(&index) {
                shard.retiring = Some(tx.version);
                shard.checkpoint.reset();
                tx.changes.shards.insert(index);
                tx.changes.review = true;
            }
        }
    }

    pub(crate) fn finish_retiring(&mut self, results: BTreeMap<ShardIndex, (Version, bool)>, tx: &mut Tx) {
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

    /// Raises shards' checkpoints. Returns whether any rose.
    pub(crate) fn raise_checkpoints(&mut self, checkpoints: &BTreeMap<ShardIndex, Checkpoint>) -> bool {
        let mut rose = false;
        for (index, &checkpoint) in checkpoints {
            let shard = self.layout.shards.get_mut(index);
            if let Some(shard) = shard.filter(|it| it.retiring.is_none() && it.checkpoint < checkpoint) {
                (shard.checkpoint, rose) = (checkpoint, true);
            }
        }
        rose
    }

    fn deprecate_migrations(&mut self, tx: &mut Tx) {
        for migration in &mut self.migrations {
            if migration.phase == Phase::Draining && !self.groups.values().any(|it| migration.waits_for(it)) {
                migration.enter(Phase::Deprecated, tx);
            }
        }
    }

    /// Ends a command by raising the versions of what it changed.
    pub(crate) fn finish(&mut self, tx: &mut Tx) {
        if tx.changes.review {
            self.deprecate_migrations(tx);
        }
        if tx.changes.routing {
            self.version = tx.version;
        }
        if tx.changes.all_shards {
            self.spec_version = tx.version;
        }
        for index in &tx.changes.shards {
            if let Some(shard) = self.layout.shards.get_mut(index) {
                shard.spec_version = tx.version;
            }
        }
    }
}
