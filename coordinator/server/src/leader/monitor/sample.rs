//! The metadata and the readings at one time, joined. A group's part is computed when it is first asked for.
//!
//! A figure that Redis did not report is `None`, and so is every sum that it is part of.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use jiff::Timestamp;
use rsc_core::Rejection;
use rsc_protocol::http::{
    AutoscaleDecision, ErrorCode, Group, GroupMember, GroupOverview, GroupShard, GroupShardFigures,
    GroupShards, HeldCounts, Obstacle, PrimaryShare, Progress, ShardFigures, SlotRange, Stream,
    StreamOverview,
};
use rsc_protocol::shard::{ShardRef, ShardView};
use rsc_protocol::{GroupName, KeyRange, MemberId, ShardIndex, StreamName};
use rsc_redis::SlotOwner;

use super::history::History;
use super::measure::Measurement;
use super::readings::{Reading, total_rate};
use crate::error::Result;
use crate::leader::state::StateHandle;
use crate::limits;
use crate::sync::lock;

pub(crate) struct Sample {
    pub(crate) time: Timestamp,
    pub(crate) streams: BTreeMap<StreamName, StreamSample>,
    pub(crate) owners: Vec<SlotOwner>,
    history: Arc<Mutex<History>>,
}

/// A shard that Redis should have.
pub(super) struct SampledShard {
    pub(super) index: ShardIndex,
    pub(super) shard: ShardRef,
    pub(super) reading: Option<Arc<Reading>>,
}

pub(crate) struct StreamSample {
    pub(crate) stream: Stream,
    /// With no groups and no history.
    pub(crate) figures: StreamOverview,
    pub(crate) decisions: Vec<AutoscaleDecision>,
    pub(crate) shards: Vec<ShardFigures>,
    /// For each of `shards`.
    readings: Vec<Option<Arc<Reading>>>,
    /// The same.
    measured: Vec<Option<Arc<Measurement>>>,
    views: OnceLock<BTreeMap<ShardIndex, ShardView>>,
    groups: BTreeMap<GroupName, OnceLock<Result<Arc<GroupSample>>>>,
    state: StateHandle,
}

pub(crate) struct GroupSample {
    pub(crate) group: Group,
    /// With no history.
    pub(crate) figures: GroupOverview,
    pub(crate) shards: Vec<GroupShardFigures>,
    pub(crate) members: Vec<GroupMember>,
    pub(crate) violations: Vec<String>,
    /// When the members were looked at.
    pub(crate) time: Timestamp,
}

impl Sample {
    pub(super) fn new(
        streams: BTreeMap<StreamName, StreamSample>,
        owners: Vec<SlotOwner>,
        history: Arc<Mutex<History>>,
    ) -> Self {
        Self { time: Timestamp::now(), streams, owners, history }
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    pub(crate) fn stream(&self, name: &StreamName) -> Result<&StreamSample> {
        Ok(self.streams.get(name).ok_or_else(|| Rejection::UnknownStream(name.clone()))?)
    }

    pub(crate) fn primaries(&self, stream: &StreamSample) -> Vec<PrimaryShare> {
        let shares = self.owners.iter().map(|owner| {
            let own = stream.shards.iter().filter(|shard| shard.primary.as_ref() == Some(&owner.address));
            primary_share(owner, own.map(|shard| (shard.removed, shard.length, shard.memory_bytes)))
        });
        shares.collect()
    }
}

/// A primary's part of a stream, from whether each of its shards is removed, its length and its size.
pub(crate) fn primary_share(
    owner: &SlotOwner,
    shards: impl Iterator<Item = (bool, Option<u64>, Option<u64>)> + Clone,
) -> PrimaryShare {
    PrimaryShare {
        address: owner.address.clone(),
        node_id: owner.node_id.clone(),
        slot_ranges: owner.slots.iter().map(|it| SlotRange { first: *it.start(), last: *it.end() }).collect(),
        shard_count: shards.clone().filter(|(removed, ..)| !removed).count() as u32,
        records: shards.clone().map(|(_, length, _)| length).sum(),
        memory_bytes: shards.map(|(.., bytes)| bytes).sum(),
    }
}

impl StreamSample {
    pub(super) fn new(
        stream: Stream,
        state: &StateHandle,
        sampled: Vec<SampledShard>,
        measured: &HashMap<ShardRef, Arc<Measurement>>,
        owners: &[SlotOwner],
    ) -> Result<Self> {
        let (problem, autoscaling, decisions) = state.with(|state, local| {
            let (leader, name) = (&local.leader, &stream.stream_prefix);
            (leader.stream_error(name), leader.autoscaling(state, name), state.autoscale_decisions(name))
        })?;
        let shards = Vec::from_iter(sampled.iter().map(|SampledShard { index, shard, reading }| {
            let (slot, view) = (shard.key.slot(), reading.as_ref().map(|reading| &reading.view));
            ShardFigures {
                shard_index: *index,
                stream_key: shard.key.clone(),
                redis_slot: slot,
                removed: index.0 >= stream.shard_count,
                primary: owners.iter().find(|owner| owner.serves(slot)).map(|owner| owner.address.clone()),
                length: view.map(|view| view.length),
                first_id: view.and_then(|view| view.first),
                last_id: view.map(|view| view.last),
                memory_bytes: measured.get(shard).and_then(|it| it.bytes),
                produced_per_second: total_rate([reading.as_ref().and_then(|it| it.produced_per_second())]),
            }
        }));
        let figures = StreamOverview {
            stream_prefix: stream.stream_prefix.clone(),
            shard_count: stream.shard_count,
            generation: stream.generation,
            key_layout: stream.key_layout,
            format: stream.settings.format,
            may_hold_batches: stream.may_hold_batches,
            length: shards.iter().map(|shard| shard.length).sum(),
            memory_bytes: shards.iter().map(|shard| shard.memory_bytes).sum(),
            produced_per_second: total_rate(shards.iter().map(|shard| shard.produced_per_second)),
            named_producers: sampled
                .iter()
                .map(|it| Some(it.reading.as_ref()?.view.producers))
                .next()
                .unwrap_or(Some(0)),
            active_migration: stream.active_migration.clone(),
            autoscaling,
            problem,
            produced_history: Vec::new(),
            groups: Vec::new(),
        };
        let groups = stream.consumer_groups.iter().map(|name| (name.clone(), OnceLock::new())).collect();
        let measured = sampled.iter().map(|sampled| measured.get(&sampled.shard).cloned()).collect();
        let readings = sampled.into_iter().map(|sampled| sampled.reading).collect();
        Ok(Self {
            stream,
            figures,
            decisions,
            shards,
            readings,
            measured,
            views: OnceLock::new(),
            groups,
            state: state.clone(),
        })
    }

    /// With no groups.
    pub(crate) fn overview(&self, history: &History, points: usize) -> StreamOverview {
        let produced_history = history.produced(self.stream.incarnation, points);
        StreamOverview { produced_history, ..self.figures.clone() }
    }

    /// It may wait for another caller to compute the group, so call it where blocking is allowed.
    pub(crate) fn group(&self, name: &GroupName) -> Result<Arc<GroupSample>> {
        let unknown = || Rejection::UnknownGroup(self.stream.stream_prefix.clone(), name.clone());
        self.groups.get(name).ok_or_else(unknown)?.get_or_init(|| self.join(name).map(Arc::new)).clone()
    }

    /// The same, but none if there is no such group, or no longer.
    pub(crate) fn find(&self, name: &GroupName) -> Result<Option<Arc<GroupSample>>> {
        match self.group(name) {
            Err(error) if matches!(error.code, ErrorCode::GroupNotFound | ErrorCode::StreamNotFound) => {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    pub(crate) fn groups(&self) -> Result<Vec<Arc<GroupSample>>> {
        self.groups.keys().filter_map(|name| self.find(name).transpose()).collect()
    }

    fn join(&self, name: &GroupName) -> Result<GroupSample> {
        let views = self.views.get_or_init(|| {
            let read = self.shards.iter().zip(&self.readings);
            read.filter_map(|(shard, it)| Some((shard.shard_index, it.as_ref()?.view.clone()))).collect()
        });
        let names = (&self.stream.stream_prefix, name);
        let (status, members, violations, time) = self.state.with(|state, local| {
            let (leader, now, time) = (&local.leader, local.now(), Timestamp::now());
            let status = leader.group_status(state, names, views, now)?;
            let members = leader.member_details(state, names, (now, time))?;
            Ok::<_, Rejection>((status, members, state.group_violations(names.0, name)?, time))
        })??;
        let GroupShards { group, shards, useful_members, obstacles, unguarded_members, .. } = status;
        let mut in_flight = HashMap::new();
        for reported in members.iter().flat_map(|member| &member.shard_progress) {
            let count = reported.pending_count.and_then(|count| u64::try_from(count).ok()).unwrap_or(0);
            let sum: &mut u64 = in_flight.entry(reported.shard.shard_index).or_default();
            *sum = sum.saturating_add(count);
        }
        let (shards, waits): (Vec<_>, Vec<_>) =
            shards.into_iter().filter_map(|row| self.shard_of(name, row, &in_flight)).unzip();
        let figures = GroupOverview {
            consumer_group: name.clone(),
            state: group.state,
            paused: group.paused,
            generation: group.generation,
            member_count: members.len() as u32,
            useful_members,
            balance_moves: group.balance_moves,
            owned_shards: shards
                .iter()
                .filter(|shard| owners_of(shard).all(|it| it.current.is_some()))
                .count() as u32,
            lag: shards.iter().map(|shard| shard.lag).sum(),
            lag_ms: waits.into_iter().try_fold(0, |longest, wait| Some(wait?.max(longest))),
            consumed_per_second: total_rate(shards.iter().map(|shard| shard.consumed_per_second)),
            dead_letters: shards.iter().map(|shard| shard.dead_letters).sum(),
            obstacle_count: obstacles.len() as u32,
            obstacles,
            unguarded_member_count: unguarded_members.len() as u32,
            unguarded_members,
            lag_history: Vec::new(),
            consumed_history: Vec::new(),
            order: group.order,
            slice_count: shards.iter().map(|shard| shard.slices.len() as u32).sum(),
            held: shards.iter().try_fold(HeldCounts::default(), |sum, shard| {
                let HeldCounts { keys, records, bytes } = shard.held?;
                Some(HeldCounts {
                    keys: sum.keys + keys,
                    records: sum.records + records,
                    bytes: sum.bytes + bytes,
                })
            }),
            oldest_held_ms: shards
                .iter()
                .try_fold(0, |oldest, shard| Some(self.oldest_held_ms(&group, shard)?.max(oldest))),
            waiting_outputs: (shards
                .iter()
                .filter_map(|shard| shard.waiting_outputs)
                .reduce(u64::saturating_add))
            .filter(|_| shards.iter().all(|shard| shard.position.is_some())),
        };
        Ok(GroupSample { group, figures, shards, members, violations, time })
    }

    /// With the milliseconds that its next record has waited. None for a shard that is newer than the sample.
    fn shard_of(
        &self,
        name: &GroupName,
        row: GroupShard,
        in_flight: &HashMap<ShardIndex, u64>,
    ) -> Option<(GroupShardFigures, Option<u64>)> {
        let at = self.shards.binary_search_by_key(&row.shard_index, |shard| shard.shard_index).ok()?;
        // Without a position, the reading is of another group of this name, or from before a seek.
        let read = self.readings[at].as_ref().filter(|_| row.position.is_some()).and_then(|reading| {
            let found = reading.view.groups.binary_search_by(|group| group.name.cmp(name));
            Some((reading, &reading.view.groups[found.ok()?]))
        });
        // Redis knows only of what XREADGROUP handed out. Other owners report it in their heartbeats.
        let in_flight =
            in_flight.get(&row.shard_index).copied().unwrap_or(0).min(row.lag.unwrap_or(u64::MAX));
        let wait = read.and_then(|(reading, _)| {
            row.next_record_id.map_or(Some(0), |next| Some(reading.redis_ms?.saturating_sub(next.ms)))
        });
        let figures = GroupShardFigures {
            shard: self.shards[at].clone(),
            owner: row.owner,
            target_owner: row.target_owner,
            revoking: row.revoking,
            position: row.position,
            lag: row.lag,
            pending: read.map(|(_, group)| group.pending.max(in_flight)),
            next_record_id: row.next_record_id,
            dead_letters: row.dead_letters,
            consumed_per_second: total_rate([read.and_then(|(it, group)| it.consumed_per_second(group))]),
            slices: row.slices,
            held: row.held,
            waiting_outputs: row.waiting_outputs,
        };
        Some((figures, wait))
    }

    fn oldest_held_ms(&self, group: &Group, shard: &GroupShardFigures) -> Option<u64> {
        if shard.held?.keys == 0 {
            return Some(0);
        }
        let at =
            self.shards.binary_search_by_key(&shard.shard.shard_index, |shard| shard.shard_index).ok()?;
        *self.measured[at].as_ref()?.oldest_held_ms.get(&group.incarnation)?
    }
}

/// Who reads one slice.
pub(crate) struct Owners<'a> {
    pub(crate) current: Option<&'a MemberId>,
    pub(crate) target: Option<&'a MemberId>,
    pub(crate) revoking: bool,
}

/// For each of a shard's slices. In a group ordered by shard, there is one.
pub(crate) fn owners_of(shard: &GroupShardFigures) -> impl Iterator<Item = Owners<'_>> {
    let whole = shard.slices.is_empty().then_some((&shard.owner, &shard.target_owner, shard.revoking));
    let slices = shard.slices.iter().map(|slice| (&slice.owner, &slice.target_owner, slice.revoking));
    slices.chain(whole).map(|(current, target, revoking)| Owners {
        current: current.as_ref(),
        target: target.as_ref(),
        revoking,
    })
}

impl GroupSample {
    pub(crate) fn overview(&self, history: &History, points: usize) -> GroupOverview {
        GroupOverview {
            lag_history: history.lag(self.group.incarnation, points),
            consumed_history: history.consumed(self.group.incarnation, points),
            ..self.figures.clone()
        }
    }

    /// The same with only the first few obstacles of each kind, and the first few unguarded members.
    pub(crate) fn brief(&self, history: &History, points: usize) -> GroupOverview {
        let (mut overview, mut seen) = (self.overview(history, points), HashMap::new());
        overview.obstacles.retain(|obstacle: &Obstacle| {
            *seen.entry(obstacle.kind).and_modify(|count| *count += 1).or_insert(1) <= limits::BRIEF_OBSTACLES
        });
        overview.unguarded_members.truncate(limits::BRIEF_OBSTACLES);
        overview
    }

    /// What each shard's owner last reported. A shard that several members share has no one position, and is left out.
    pub(crate) fn progress(&self) -> HashMap<ShardIndex, &Progress> {
        let reports = self.members.iter().flat_map(|member| &member.shard_progress);
        let whole = reports.filter(|reported| reported.keys.is_none_or(|keys| keys == KeyRange::ALL));
        whole.map(|reported| (reported.shard.shard_index, reported)).collect()
    }

    pub(crate) fn revoking(&self) -> usize {
        self.shards.iter().flat_map(owners_of).filter(|slice| slice.revoking).count()
    }
}
