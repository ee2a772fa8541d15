//! Writes one Prometheus scrape. It is passed to the leader only if it asks for that, so that a scrape of every node counts
//! each group once.
//!
//! Series of streams, groups and members are written from the sample, and never kept. So they end with their
//! subjects, only the leader has them, and a figure that is unknown has none.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use rsc_consensus::{NodeReport, Role, Status};
use rsc_protocol::http::{Autoscaling, GroupMember, GroupShardFigures, MemberState, Migration, ObstacleKind};
use rsc_protocol::{GroupOrder, StreamFormat, StreamName};
use rsc_redis::{Primary, Topology};
use serde::Serialize;
use tokio::time::Instant;

use super::caller::Caller;
use super::coordinator::Coordinator;
use super::health::short_of_replicas;
use crate::error::{Error, Result};
use crate::leader::{
    GroupCounters, GroupSample, LeaderLocation, Leadership, Sample, StreamSample, owners_of,
};
use crate::limits;

/// The series in the OpenMetrics text format, after those that `register` adds. `leader_only` leaves out this node's own.
pub(crate) async fn scrape(
    coordinator: &Coordinator,
    caller: &Caller,
    leader_only: bool,
    deadline: Instant,
    register: impl FnOnce(&mut Registry),
) -> Result<String> {
    let Coordinator { raft, replica, .. } = coordinator;
    let encode = |leader: Option<LeaderFigures>| {
        if leader_only && leader.is_none() {
            return Err(Error::no_quorum());
        }
        let status = raft.status();
        let has_leader = status.leader.is_some() && raft.is_in_touch();
        let redis = coordinator.redis.latest().and_then(Result::ok);
        let short = redis.iter().flat_map(|redis| short_of_replicas(&replica.metadata().state, redis));
        let short_of_replicas = short.map(|(stream, _)| stream).collect();
        let (mut registry, mut body) = (Registry::with_prefix("redis_stream_coord"), String::new());
        register(&mut registry);
        registry.register_collector(Box::new(Scrape {
            leader_only,
            raft: status,
            has_leader,
            redis,
            short_of_replicas,
            leader,
        }));
        text::encode(&mut body, &registry).map(|()| body).map_err(Error::internal)
    };
    let location = coordinator.leader.borrow().clone();
    match location {
        // A leader that was cut off may have a successor, and answers as any other node.
        LeaderLocation::Local(leadership) if raft.is_in_touch() => {
            let _reserved =
                caller.reserve(&coordinator.memory, limits::INSPECTION_WORK_BYTES, deadline).await?;
            let (sample, nodes) = tokio::join!(leadership.sample(deadline), raft.node_reports(deadline));
            let gather =
                |sample| LeaderFigures::gather(&leadership, sample, nodes.unwrap_or_default(), caller);
            leadership.monitor.render(|| encode(sample.and_then(gather).ok())).await
        }
        _ => encode(None),
    }
}

/// All that one scrape shows.
struct Scrape {
    leader_only: bool,
    raft: Status,
    has_leader: bool,
    /// None while Redis, or any of its primaries, is down.
    redis: Option<Topology>,
    short_of_replicas: BTreeSet<StreamName>,
    leader: Option<LeaderFigures>,
}

struct LeaderFigures {
    sample: Arc<Sample>,
    streams: Vec<StreamName>,
    groups: Vec<(Arc<GroupSample>, GroupCounters)>,
    /// The seconds of each reshard that is under way, by its id.
    reshard_ages: HashMap<String, f64>,
    nodes: Vec<NodeReport>,
    losses: u64,
    lost_buckets: Vec<(StreamName, usize)>,
    foreign_readers: BTreeSet<StreamName>,
}

impl LeaderFigures {
    fn gather(
        leadership: &Leadership,
        sample: Arc<Sample>,
        nodes: Vec<NodeReport>,
        caller: &Caller,
    ) -> Result<Self> {
        let (handle, foreign_readers) = (&leadership.state, leadership.streams_with_foreign_readers());
        let streams = Vec::from_iter(sample.streams.keys().filter(|name| caller.may_read(name)).cloned());
        let (mut groups, mut reshard_ages) = (Vec::new(), HashMap::new());
        let mut note_age = |name: &StreamName, reshard: &Option<Migration>| {
            let Some(Migration { resharding_id: id, .. }) = reshard else { return Ok(()) };
            let age =
                handle.with(|_, local| local.now().saturating_sub(local.counters.reshard_began(name, id)))?;
            reshard_ages.insert(id.clone(), age.as_millis() as f64 / 1000.0);
            Ok::<_, Error>(())
        };
        for name in &streams {
            note_age(name, &sample.stream(name)?.figures.active_migration)?;
            for group in sample.stream(name)?.groups()? {
                let counts = handle.with(|_, local| local.counters.get(name, &group.group.consumer_group))?;
                note_age(name, &group.group.active_migration)?;
                groups.push((group, counts));
            }
        }
        let losses = handle.read_stale(|state| Ok(state.losses().last().map_or(0, |loss| loss.number)))?;
        let lost_buckets = handle.read_stale(|state| {
            Ok(state
                .lost_buckets()
                .filter(|(name, _)| caller.may_read(name))
                .map(|(name, lost)| (name.clone(), lost))
                .collect())
        })?;
        Ok(Self { sample, streams, groups, reshard_ages, nodes, losses, lost_buckets, foreign_readers })
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Out(encoder);
        if !self.leader_only {
            self.node(out)?;
        }
        let Some(leader) = &self.leader else { return Ok(()) };
        leader.cluster(out, self.redis.as_ref().map_or(&[], |redis| &redis.primaries))?;
        leader.streams(out)?;
        let short =
            leader.streams.iter().map(|it| ([("stream", it.as_str())], self.short_of_replicas.contains(it)));
        let help = "Whether its sends wait for replicas that are missing.";
        out.gauges(short, &[("stream_short_of_replicas", help, flag)])?;
        leader.autoscaling(out)?;
        leader.groups(out)?;
        leader.events(out)?;
        leader.members_and_shards(out)
    }
}

struct Out<'a>(DescriptorEncoder<'a>);

/// A gauge's name and help, and how to read it from a `T`.
type Gauge<T> = (&'static str, &'static str, fn(T) -> Option<f64>);

impl Out<'_> {
    fn family<M: EncodeMetric + TypedMetric>(
        &mut self,
        (name, help): (&str, &str),
        series: impl IntoIterator<Item = (impl EncodeLabelSet, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        series.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }

    fn gauges<T>(
        &mut self,
        subjects: impl Iterator<Item = (impl EncodeLabelSet, T)> + Clone,
        gauges: &[Gauge<T>],
    ) -> fmt::Result {
        gauges.iter().try_for_each(|&(name, help, read)| {
            let known =
                subjects.clone().filter_map(|(labels, it)| Some((labels, ConstGauge::new(read(it)?))));
            self.family((name, help), known)
        })
    }
}

const NO_LABELS: [(&str, &str); 0] = [];

fn flag(value: bool) -> Option<f64> {
    Some(f64::from(u8::from(value)))
}

fn number(value: impl Into<Option<u64>>) -> Option<f64> {
    value.into().map(|value| value as f64)
}

fn count(things: impl IntoIterator) -> Option<f64> {
    Some(things.into_iter().count() as f64)
}

fn age(time: Timestamp, now: Timestamp) -> Option<f64> {
    Some(now.duration_since(time).as_millis().max(0) as f64 / 1000.0)
}

/// An enum's name in the API, in lower case.
fn label_value(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_lowercase()
}

fn names(sample: &GroupSample) -> [(&str, &str); 2] {
    [("stream", sample.group.stream_prefix.as_str()), ("group", sample.group.consumer_group.as_str())]
}

#[rustfmt::skip]
impl Scrape {
    fn node(&self, out: &mut Out) -> fmt::Result {
        out.gauges([(NO_LABELS, self)].into_iter(), &[
            ("up", "1 while this node runs.", |_| flag(true)),
            ("raft_is_leader", "Whether this node leads, with a quorum.", |it| flag(it.leader.is_some())),
            ("raft_has_leader", "Whether it is in touch with a leader.", |it| flag(it.has_leader)),
            ("raft_term", "Its Raft term.", |it| number(it.raft.term)),
            ("raft_commit_index", "The last entry that it knows to be committed.", |it| number(it.raft.commit_index)),
            ("redis_up", "Whether every Redis primary answered its last probe.", |it| flag(it.redis.is_some())),
        ])?;
        let release = [([("version", env!("CARGO_PKG_VERSION"))], ConstGauge::new(1))];
        out.family(("build_info", "1, with this node's release."), release)?;
        let roles = [("leader", Role::Leader), ("follower", Role::Follower), ("learner", Role::Learner)];
        let nodes = roles.map(|(name, role)| ([("role", name)], self.raft.nodes.iter().filter(move |it| it.role == role)));
        out.gauges(nodes.into_iter(), &[("raft_nodes", "The nodes that it knows of.", count)])
    }
}

#[rustfmt::skip]
impl LeaderFigures {
    fn cluster(&self, out: &mut Out, primaries: &[Primary]) -> fmt::Result {
        out.gauges(self.nodes.iter().map(|node| ([("node", node.member.node_id)], node)), &[
            ("raft_node_up", "Whether the node answers the leader.", |it| flag(it.program.is_ok())),
            ("raft_node_lag", "Entries of the leader's log that it lacks.", |it| number(it.lag)),
        ])?;
        out.gauges(primaries.iter().map(|primary| ([("primary", &primary.address)], primary)), &[
            ("redis_used_memory_bytes", "Memory that the primary uses.", |it| number(it.used_memory)),
            ("redis_max_memory_bytes", "Its maxmemory, if it has one.", |it| number(it.max_memory)),
            ("redis_replicas", "Its online replicas.", |it| Some(it.online_replicas.into())),
            ("redis_confirming_replicas", "Those that keep up.", |it| Some(it.confirming_replicas.into())),
            ("redis_refuses_writes", "Whether it refuses writes.", |it| flag(it.write_refusal.is_some())),
            ("redis_saving_fails", "Whether its last write to disk failed.", |it| flag(it.saving_fails)),
            ("redis_may_evict", "Whether its policy can evict a shard.", |it| flag(it.may_evict_any_key())),
        ])?;
        out.gauges(self.lost_buckets.iter().map(|(name, lost)| ([("stream", name.as_str())], *lost as u64)), &[
            ("category_lost_buckets", "Buckets that lost events, and take no appends.", number),
        ])?;
        out.family(("loss", "Times that Redis was found to have lost data."), [(NO_LABELS, ConstCounter::new(self.losses))])
    }

    fn age_of(&self, reshard: &Option<Migration>) -> Option<f64> {
        reshard.as_ref().map_or(Some(0.0), |reshard| self.reshard_ages.get(&reshard.resharding_id).copied())
    }

    fn streams(&self, out: &mut Out) -> fmt::Result {
        let streams = self.streams.iter().map(|name| ([("stream", name.as_str())], &self.sample.streams[name]));
        let ages = streams.clone().map(|(name, it)| (name, self.age_of(&it.figures.active_migration)));
        out.gauges(ages, &[("reshard_age_seconds", "The age of the reshard that is under way, or 0.", |age| age)])?;
        let foreign = self.streams.iter().map(|name| ([("stream", name.as_str())], self.foreign_readers.contains(name)));
        out.gauges(foreign, &[("stream_foreign_readers", "Whether another program's Redis group gets its packed batches.", flag)])?;
        out.gauges::<&StreamSample>(streams, &[
            ("stream_shards", "Shards that take appends.", |it| Some(it.figures.shard_count.into())),
            ("stream_generation", "The published generation.", |it| number(it.figures.generation.0)),
            ("stream_packed", "Whether its format is packed.", |it| flag(it.figures.format == StreamFormat::Packed)),
            ("stream_may_hold_batches", "Whether it refuses members that read Redis themselves.", |it| flag(it.figures.may_hold_batches)),
            ("stream_length", "Records in the stream.", |it| number(it.figures.length)),
            ("stream_memory_usage_bytes", "Redis's estimate of their size.", |it| number(it.figures.memory_bytes)),
            ("stream_produced_per_second", "Records stored in a second.", |it| it.figures.produced_per_second),
            ("stream_named_producers", "The named producers that it remembers.", |it| number(it.figures.named_producers)),
            ("stream_failing", "Whether the leader's work on it fails.", |it| flag(it.figures.problem.is_some())),
            ("stream_unknown_shards", "Shards that Redis did not tell of.", |it| {
                count(it.shards.iter().filter(|shard| shard.length.is_none()))
            }),
            ("reshard_active", "Whether a reshard is under way.", |it| flag(it.figures.active_migration.is_some())),
            ("reshard_waiting_groups", "Groups that it waits for.", |it| {
                count(it.figures.active_migration.iter().flat_map(|reshard| &reshard.waiting_for))
            }),
        ])
    }

    fn autoscaling(&self, out: &mut Out) -> fmt::Result {
        let streams = self.streams.iter().filter_map(|name| {
            Some(([("stream", name.as_str())], self.sample.streams[name].figures.autoscaling.as_ref()?))
        });
        out.gauges::<&Autoscaling>(streams.clone(), &[
            ("autoscale_min_shards", "The lower end of its range.", |it| Some(it.autoscale.nearest(0).into())),
            ("autoscale_max_shards", "The upper end.", |it| Some(it.autoscale.nearest(u32::MAX).into())),
            ("autoscale_target_rate", "Records a second for one shard.", |it| number(it.target_rate)),
            ("autoscale_wanted_shards", "The count that its load calls for.", |it| Some(it.current.as_ref()?.to_shard_count.into())),
            ("autoscale_hot_key_per_second", "The rate of a key that alone is over the target, or 0.", |it| {
                number(it.current.as_ref()?.hot_key.as_ref().map_or(0, |hot| hot.records_per_second))
            }),
        ])?;
        let verdicts = streams.clone().filter_map(|(name, it)| {
            Some(((name, [("verdict", label_value(it.current.as_ref()?.verdict))]), ConstGauge::new(1)))
        });
        out.family(("autoscale_verdict", "1, with what the autoscaler makes of the load now."), verdicts)?;
        let reshards = streams.flat_map(|(name, it)| [("up", it.growths), ("down", it.shrinks)].map(|(direction, count)| {
            ((name, [("direction", direction)]), ConstCounter::new(count))
        }));
        out.family(("autoscale_reshard", "Reshards that the autoscaler started."), reshards)
    }

    fn groups(&self, out: &mut Out) -> fmt::Result {
        let groups = self.groups.iter().map(|(group, _)| (names(group), &**group));
        out.gauges::<&GroupSample>(groups.clone(), &[
            ("group_epoch", "Rises when the members or the readable shards change.", |it| number(it.group.group_epoch)),
            ("assignment_epoch", "The group epoch of the target.", |it| number(it.group.assignment_epoch)),
            ("group_lag", "Records that the group has not acknowledged.", |it| number(it.figures.lag)),
            ("group_lag_seconds", "The age of the oldest of them that is not held, or 0.", |it| Some(number(it.figures.lag_ms)? / 1000.0)),
            ("group_consumed_per_second", "Records acknowledged in a second.", |it| it.figures.consumed_per_second),
            ("group_useful_members", "How many members it could use now.", |it| it.figures.useful_members.map(f64::from)),
            ("group_dead_letters", "Its dead letters.", |it| number(it.figures.dead_letters)),
            ("group_paused", "Whether an operator has paused it.", |it| flag(it.group.paused)),
            ("group_unguarded_members", "Members that read Redis themselves. With any, it has no order across reshards.", |it| {
                Some(it.figures.unguarded_member_count.into())
            }),
            ("group_unowned_shards", "Shards that it needs read, and that nobody holds, wholly or in part.", |it| {
                count(it.shards.iter().filter(|shard| owners_of(shard).any(|slice| {
                    slice.current.is_none() && (slice.target.is_some() || (it.members.is_empty() && !shard.shard.removed))
                })))
            }),
            ("group_ordered_by_key", "Whether its order is key.", |it| flag(it.group.order == GroupOrder::Key)),
            ("group_slices", "Its slices in all shards, or 0 if it is ordered by shard.", |it| Some(it.figures.slice_count.into())),
            ("group_held_keys", "Keys that it has set aside.", |it| number(it.figures.held?.keys)),
            ("group_held_records", "Their records, which are part of its lag.", |it| number(it.figures.held?.records)),
            ("group_held_bytes", "The size of those.", |it| number(it.figures.held?.bytes)),
            ("group_held_seconds", "The age of the oldest held key that waits for no requested delay, or 0.", |it| {
                Some(number(it.figures.oldest_held_ms)? / 1000.0)
            }),
            ("group_waiting_outputs", "Outputs that a stage has committed, and not yet stored in their streams.", |it| {
                number(it.figures.waiting_outputs)
            }),
            ("revoke_pending", "Shards or slices that their owners must give up.", |it| number(it.revoking() as u64)),
            ("migration_active", "Whether it has yet to pass a reshard.", |it| flag(it.group.active_migration.is_some())),
            ("invariant_violations", "Faults in its assignment. Any is a bug.", |it| count(&it.violations)),
        ])?;
        let ages = groups.clone().map(|(names, it)| (names, self.age_of(&it.group.active_migration)));
        out.gauges(ages, &[("migration_active_age_seconds", "The age of a reshard that it has yet to pass, or 0.", |age| age)])?;
        let states = groups.clone().flat_map(|(names, group)| [MemberState::Starting, MemberState::Active].map(|state| {
            ((names, [("state", label_value(state))]), group.members.iter().filter(move |member| member.state == state))
        }));
        out.gauges(states, &[("members", "Its members.", count)])?;
        use ObstacleKind::{Barrier, DelayedRecord, HeldKeysFull, IdleMembers, NoMembers, Paused, Redis, RevokeBlocked, SilentMember, StuckRecord, WaitingOutputs};
        let kinds = [Redis, Paused, NoMembers, SilentMember, StuckRecord, RevokeBlocked, Barrier, DelayedRecord, IdleMembers, HeldKeysFull, WaitingOutputs];
        let obstacles = groups.flat_map(|(names, group)| kinds.map(|kind| {
            ((names, [("kind", label_value(kind))]), group.figures.obstacles.iter().filter(move |it| it.kind == kind))
        }));
        out.gauges(obstacles, &[("group_obstacles", "Reasons why it is not moving.", count)])
    }

    fn events(&self, out: &mut Out) -> fmt::Result {
        let groups = || self.groups.iter().map(|(group, counts)| (names(group), counts));
        let heartbeats = groups().flat_map(|(names, counts)| counts.heartbeats.iter().map(move |(status, count)| {
            ((names, [("status", label_value(status))]), ConstCounter::new(*count))
        }));
        out.family(("heartbeat", "Heartbeats that this leader answered."), heartbeats)?;
        let expired = groups().map(|(names, counts)| (names, ConstCounter::new(counts.expired)));
        out.family(("member_expired", "Members that it removed for their silence."), expired)?;
        let rebalances = groups().map(|(names, counts)| (names, ConstCounter::new(counts.rebalances)));
        out.family(("rebalance", "Rebalances that began under it."), rebalances)?;
        let moves = self.groups.iter().map(|(it, _)| (names(it), ConstCounter::new(it.group.balance_moves)));
        out.family(("group_balance_moves", "Shards and slices that moved to even out the load."), moves)?;
        let durations = groups().map(|(names, counts)| (names, counts.durations.clone()));
        out.family(("rebalance_duration_seconds", "The time until every shard had moved."), durations)
    }

    fn members_and_shards(&self, out: &mut Out) -> fmt::Result {
        let members = self.groups.iter().flat_map(|(group, _)| group.members.iter().map(|member| {
            ((names(group), [("member", member.member_id.as_str())]), (member, group.time))
        }));
        out.gauges::<(&GroupMember, Timestamp)>(members, &[
            ("member_heartbeat_age_seconds", "The time since its last heartbeat.", |(it, now)| age(it.last_heartbeat_at, now)),
            ("member_load", "How busy its handlers are, where each shard or slice counts for up to 1.", |(it, _)| {
                Some(f64::from(it.load_percent?) / 100.0)
            }),
            ("member_current_shards", "Shards that it holds.", |(it, _)| count(&it.current_assignment)),
        ])?;
        let shards = self.groups.iter().flat_map(|(group, _)| group.shards.iter().map(|shard| {
            ((names(group), [("shard", shard.shard.shard_index.0)]), shard)
        }));
        out.gauges::<&GroupShardFigures>(shards, &[
            ("shard_lag", "Records of the shard that the group has not acknowledged.", |it| number(it.lag)),
            ("shard_pending", "Those that were handed to a consumer.", |it| number(it.pending)),
            ("shard_stream_length", "Records in the shard, for each group.", |it| number(it.shard.length)),
            ("shard_memory_usage_bytes", "Their estimated size, for each group.", |it| number(it.shard.memory_bytes)),
        ])
    }
}
