//! The state as the HTTP API shows it. A stream or group that Redis does not have yet is not shown.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::Timestamp;
use rsc_protocol::http::{self, GroupState, MigrationState};
use rsc_protocol::shard::{GroupRef, GroupView, ShardRef, ShardView};
use rsc_protocol::{
    Generation, GroupName, GroupOrder, KeyLayout, ShardIndex, ShardKey, Slice, SlotMap, StreamFormat,
    StreamName, shard_for_key,
};

use super::State;
use crate::group::order::HeldKeys;
use crate::group::{Grant, Group};
use crate::migration::Migration;
use crate::outcome::{GroupSummary, StreamSummary};
use crate::rejection::Rejection;
use crate::slices::{overlapping, position_of};
use crate::stream::{Packing, Stream};

impl State {
    /// `GET /streams`.
    pub fn streams(&self) -> http::Streams {
        http::Streams { streams: self.streams.values().filter(|it| it.ready).map(Stream::view).collect() }
    }

    /// `GET S`.
    pub fn stream(&self, stream: &StreamName) -> Result<http::Stream, Rejection> {
        Ok(self.ready_stream(stream)?.view())
    }

    /// `GET S/producer-routing`, or with a group `GET G/producer-routing`.
    pub fn routing(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
    ) -> Result<http::Routing, Rejection> {
        let layout = &self.ready_stream(stream)?.layout;
        let routed = |(index, key): (u32, &ShardKey)| http::RoutedShard {
            shard_index: ShardIndex(index),
            stream_key: key.clone(),
            redis_slot: key.slot(),
        };
        let head = self.routing_head(stream, group)?;
        Ok(http::Routing { shards: (0..layout.count()).zip(&layout.keys).map(routed).collect(), ..head })
    }

    /// The same without its list of shards, so at a cost that does not grow with them.
    pub fn routing_head(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
    ) -> Result<http::Routing, Rejection> {
        let Stream { name, layout, version, incarnation, settings, loss_count, .. } =
            self.ready_stream_with(stream, group)?;
        Ok(http::Routing {
            stream_prefix: name.clone(),
            consumer_group: group.cloned(),
            metadata_version: *version,
            shard_count: layout.count(),
            stream_key_pattern: match layout.kind {
                KeyLayout::Plain => format!("{name}:{{shardIndex}}"),
                KeyLayout::Balanced => format!("{name}:{{shardIndex}}:{{{{tag}}}}"),
            },
            shards: Vec::new(),
            loss_count: *loss_count,
            incarnation: *incarnation,
            generation: layout.published(),
            min_replicas: settings.min_replicas,
            min_replicas_auto: settings.min_replicas_auto,
            format: settings.format,
        })
    }

    /// `GET S/generations`. It lists a shard that is being deleted too, since Redis refuses that if it has records.
    pub fn generations(&self, stream: &StreamName) -> Result<http::Generations, Rejection> {
        let Stream { layout, incarnation, .. } = self.ready_stream(stream)?;
        let held = layout.shards.iter().filter(|(_, shard)| !shard.fresh).filter_map(|(&shard_index, _)| {
            let key = layout.key(shard_index)?;
            Some(http::RoutedShard { shard_index, stream_key: key.clone(), redis_slot: key.slot() })
        });
        Ok(http::Generations {
            incarnation: *incarnation,
            oldest: layout.oldest,
            shard_counts: layout.counts.iter().copied().collect(),
            shards: held.collect(),
        })
    }

    /// `GET M S/shard-for-key`.
    pub fn key_place(&self, stream: &StreamName, key: &[u8]) -> Result<http::KeyPlace, Rejection> {
        let layout = &self.ready_stream(stream)?.layout;
        // Hashed once for each shard count: a key can be long, and thousands of generations share few counts.
        let mut shards = BTreeMap::new();
        let place = |(generation, &shard_count): (u64, &u32)| {
            let count = NonZeroU32::new(shard_count)?;
            let shard_index = *shards.entry(count).or_insert_with(|| shard_for_key(key, count));
            let (generation, stream_key) = (Generation(generation), layout.key(shard_index)?.clone());
            let redis_slot = stream_key.slot();
            Some(http::KeyShard { generation, shard_count, shard_index, stream_key, redis_slot })
        };
        let generations = Vec::from_iter((layout.oldest.0..).zip(&layout.counts).filter_map(place));
        let now = generations.last().filter(|it| it.generation == layout.published());
        Ok(http::KeyPlace {
            shard_index: now.map(|it| it.shard_index),
            stream_key: now.map(|it| it.stream_key.clone()),
            redis_slot: now.map(|it| it.redis_slot),
            shard_count: layout.count(),
            generations,
        })
    }

    /// The keys that a stream would have after a reshard to `to` shards, or why that would be refused.
    pub fn keys_after_scale(
        &self,
        stream: &StreamName,
        to: u32,
        slots: &SlotMap,
    ) -> Result<Vec<ShardKey>, Rejection> {
        self.ready_stream(stream)?.keys_after_scale(to, slots, self.placed)
    }

    /// Every group of every stream.
    pub fn groups(&self) -> Vec<http::Group> {
        self.streams.values().flat_map(Stream::group_views).collect()
    }

    /// `GET S/groups`.
    pub fn groups_of(&self, stream: &StreamName) -> Result<Vec<http::Group>, Rejection> {
        Ok(self.ready_stream(stream)?.group_views().collect())
    }

    /// `GET G`.
    pub fn group(&self, stream: &StreamName, group: &GroupName) -> Result<http::Group, Rejection> {
        self.ready_group(stream, group).map(|(stream, group)| stream.group_view(group))
    }

    /// `GET S/migrations`, or with a group `GET G/migrations`.
    pub fn migrations(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
    ) -> Result<http::Migrations, Rejection> {
        let stream = self.ready_stream_with(stream, group)?;
        Ok(http::Migrations {
            migrations: stream.migrations.iter().map(|migration| stream.migration_view(migration)).collect(),
            active_resharding_id: stream.active_migration().map(|migration| migration.id.to_string()),
        })
    }

    /// `GET …/migrations/{reshardingId}`.
    pub fn migration(
        &self,
        stream: &StreamName,
        group: Option<&GroupName>,
        resharding_id: &str,
    ) -> Result<http::Migration, Rejection> {
        self.ready_stream_with(stream, group)?.migration_view_by_id(resharding_id)
    }

    /// The shards that Redis holds for a stream, removed ones too.
    pub fn shards(&self, stream: &StreamName) -> Result<Vec<(ShardIndex, ShardRef)>, Rejection> {
        let stream = self.ready_stream(stream)?;
        let held = stream.layout.kept().filter(|(_, shard)| !shard.fresh);
        Ok(held.filter_map(|(index, _)| Some((index, stream.shard_ref(index)?))).collect())
    }

    /// A reference to a group in each shard that Redis holds, removed ones too.
    pub fn group_refs(
        &self,
        stream: &StreamName,
        group: &GroupName,
    ) -> Result<Vec<(ShardIndex, GroupRef)>, Rejection> {
        let incarnation = self.ready_stream(stream)?.group(group)?.incarnation;
        let of = |(index, shard)| (index, GroupRef { shard, group: group.clone(), incarnation });
        Ok(self.shards(stream)?.into_iter().map(of).collect())
    }

    /// `GET G/shards`, given Redis's views of [`Self::shards`], without what only
    /// [`Leader::group_status`](crate::Leader::group_status) knows.
    pub fn group_shards(
        &self,
        stream: &StreamName,
        group: &GroupName,
        views: &BTreeMap<ShardIndex, ShardView>,
    ) -> Result<http::GroupShards, Rejection> {
        let held = self.shards(stream)?;
        let (stream, group) = self.ready_group(stream, group)?;
        let row = |(index, shard): (ShardIndex, ShardRef)| {
            let view = views.get(&index);
            let read = view.and_then(|view| group.seen_in(view));
            let first = group.target.slices_of(index).next().map_or(Slice::whole(index), |(first, _)| first);
            let http::GroupSlice { owner, target_owner, revoking, .. } = group.slice_view(first, None);
            http::GroupShard {
                shard_index: index,
                stream_key: shard.key,
                owner,
                target_owner,
                revoking,
                position: read.map(|read| read.position),
                lag: read.and_then(|read| read.lag),
                length: view.map(|view| view.length),
                next_record_id: read.and_then(|read| read.next_unread),
                dead_letters: read.map(|read| read.dead_letters),
                slices: group.slice_views(index, read),
                held: read.map(|GroupView { held, .. }| http::HeldCounts {
                    keys: held.keys,
                    records: held.records,
                    bytes: held.bytes,
                }),
                waiting_outputs: read.and_then(|read| read.outputs),
            }
        };
        let shards: Vec<_> = held.into_iter().map(row).collect();
        let total_lag = shards.iter().try_fold(0u64, |sum, shard| sum.checked_add(shard.lag?));
        let (members, obstacles) = (Vec::new(), Vec::new());
        let unguarded_members = group.unguarded_members().cloned().collect();
        let group = stream.group_view(group);
        Ok(http::GroupShards {
            group,
            shards,
            total_lag,
            members,
            useful_members: None,
            obstacles,
            unguarded_members,
        })
    }
}

impl Group {
    fn slice_views(&self, shard: ShardIndex, seen: Option<&GroupView>) -> Vec<http::GroupSlice> {
        let slices = self.target.slices_of(shard).filter(|_| self.order() == GroupOrder::Key);
        slices.map(|(slice, _)| self.slice_view(slice, seen)).collect()
    }

    /// In a split or a merge, the owner is the holder of the first grant that overlaps the slice.
    fn slice_view(&self, slice: Slice, seen: Option<&GroupView>) -> http::GroupSlice {
        let grant = overlapping(&self.grants, slice).next();
        let is_revoked = |(held, grant): (Slice, &Grant)| {
            self.members.get(&grant.holder).is_some_and(|member| member.revoking.contains_key(&held))
        };
        http::GroupSlice {
            keys: slice.keys,
            owner: grant.map(|(_, grant)| grant.holder.clone()),
            target_owner: self.target.owner(slice).cloned(),
            revoking: grant.is_some_and(is_revoked),
            position: seen.map(|seen| position_of(seen, slice.keys)),
            load: None,
        }
    }
}

impl Stream {
    pub(super) fn view(&self) -> http::Stream {
        http::Stream {
            consumer_groups: self.ready_groups().map(|group| group.name.clone()).collect(),
            active_migration: self.active_migration().map(|migration| self.migration_view(migration)),
            ever_packed: self.packing != Packing::Never,
            may_hold_batches: self.packing.may_hold_batches(),
            ..StreamSummary::of(self).view()
        }
    }

    fn group_views(&self) -> impl Iterator<Item = http::Group> {
        self.ready_groups().map(|group| self.group_view(group))
    }

    pub(super) fn group_view(&self, group: &Group) -> http::Group {
        let unconfirmed = |slice: &Slice| group.is_unconfirmed(slice);
        let moving = group.members.values().any(|member| !member.revoking.is_empty());
        let state = match () {
            () if group.members.is_empty() => GroupState::Empty,
            () if moving => GroupState::Reconciling,
            () if group.reset.is_some() || group.grants.keys().any(unconfirmed) => GroupState::Assigning,
            () if group.held_keys != HeldKeys::InPlace => GroupState::Assigning,
            () => GroupState::Stable,
        };
        let members = || group.members.iter();
        let waiting = |migration: &&Migration| self.reshard.is_some() || migration.waits_for(group);
        http::Group {
            state,
            paused: group.paused,
            rebalance_timeout_ms: Some(group.rebalance_timeout_ms),
            may_have_slices: group.may_have_slices(),
            balance_moves: group.balance_moves,
            active_migration: self.active_migration().filter(waiting).map(|it| self.migration_view(it)),
            target_assignment_summary: members()
                .map(|(id, _)| (id.clone(), group.target.share(id).len() as u32))
                .collect(),
            current_assignment_summary: members()
                .map(|(id, member)| {
                    (id.clone(), member.held.iter().filter(|it| !unconfirmed(it)).count() as u32)
                })
                .collect(),
            ..GroupSummary::of(self, group).view()
        }
    }

    fn active_migration(&self) -> Option<&Migration> {
        self.migrations.iter().rfind(|migration| !migration.is_over())
    }

    /// The id `0` stands for a reshard to the shard count that the stream already has.
    pub(super) fn migration_view_by_id(&self, id: &str) -> Result<http::Migration, Rejection> {
        if id != "0" {
            return Ok(self.migration_view(self.migration(id)?));
        }
        Ok(http::Migration {
            resharding_id: id.into(),
            from_shard_count: self.layout.count(),
            to_shard_count: self.layout.count(),
            state: MigrationState::Deprecated,
            created_at: Timestamp::UNIX_EPOCH,
            updated_at: Timestamp::UNIX_EPOCH,
            waiting_for: Vec::new(),
            failure: None,
        })
    }

    fn migration_view(&self, migration: &Migration) -> http::Migration {
        let time = |ms| Timestamp::from_millisecond(ms).unwrap_or_default();
        let waiting = self.ready_groups().filter(|group| migration.waits_for(group));
        http::Migration {
            resharding_id: migration.id.to_string(),
            from_shard_count: migration.from,
            to_shard_count: migration.to,
            state: migration.state(),
            created_at: time(migration.created_ms),
            updated_at: time(migration.updated_ms),
            waiting_for: waiting.map(|group| group.name.clone()).collect(),
            failure: migration.failure.clone(),
        }
    }
}

impl StreamSummary {
    pub(super) fn view(&self) -> http::Stream {
        http::Stream {
            stream_prefix: self.name.clone(),
            shard_count: self.shards,
            metadata_version: self.version,
            incarnation: self.incarnation,
            generation: self.generation,
            key_layout: self.layout,
            settings: self.settings,
            ever_packed: self.settings.format == StreamFormat::Packed,
            may_hold_batches: self.settings.format == StreamFormat::Packed,
            durability: None,
            consumer_groups: Vec::new(),
            active_migration: None,
        }
    }
}

impl GroupSummary {
    pub(super) fn view(&self) -> http::Group {
        http::Group {
            stream_prefix: self.stream.clone(),
            consumer_group: self.name.clone(),
            state: GroupState::Empty,
            group_epoch: self.epoch,
            assignment_epoch: self.epoch,
            metadata_version: self.version,
            shard_count: self.shards,
            active_migration: None,
            target_assignment_summary: BTreeMap::new(),
            current_assignment_summary: BTreeMap::new(),
            incarnation: self.incarnation,
            generation: self.generation,
            member_lease_ms: self.lease_ms,
            rebalance_timeout_ms: None,
            paused: false,
            order: self.order,
            may_have_slices: self.order == GroupOrder::Key,
            balance_moves: 0,
        }
    }
}
