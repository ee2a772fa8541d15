//! Members that know slices, and a world whose group is ordered by key.

use std::collections::BTreeMap;

use rsc_core::{FORMAT, Op};
use rsc_protocol::http::{
    self, Create, GroupShards, Heartbeat, HeartbeatStatus, OwnedShard, Progress, ShardGrant, SliceLoad,
    StuckRecord, UpdateGroup,
};
use rsc_protocol::{GroupOrder, ShardIndex, Slice};

use crate::world::*;

pub(crate) const IDLE: SliceLoad = SliceLoad {
    backlog_ms: 0,
    split_at: None,
    busy_percent: 0,
    read_per_second: 0,
    is_pinned: false,
    work: None,
};

pub(crate) fn backlog(backlog_ms: u64, split_at: u16) -> SliceLoad {
    SliceLoad { backlog_ms, split_at: Some(split_at), busy_percent: 100, ..IDLE }
}

/// `3` or `3/0000-7fff`.
pub(crate) fn slice(text: &str) -> Slice {
    let (shard, keys) = text.split_once('/').unwrap_or((text, "0000-ffff"));
    Slice { shard: ShardIndex(shard.parse().unwrap()), keys: keys.parse().unwrap() }
}

pub(crate) fn slice_of(grant: &ShardGrant) -> Slice {
    Slice { shard: grant.shard_index, keys: grant.keys.unwrap_or_default() }
}

pub(crate) fn set_order(order: GroupOrder) -> Op {
    Op::update_group(orders(), billing(), &UpdateGroup { order: Some(order), ..Default::default() }).unwrap()
}

/// A member of the current SDK.
#[derive(Debug, Clone)]
pub(crate) struct Worker {
    member: Member,
    pub(crate) grants: BTreeMap<Slice, ShardGrant>,
    /// What it was told to give up and still holds.
    pub(crate) revoking: BTreeMap<Slice, ShardGrant>,
    /// What it reports of a slice, if it holds that.
    pub(crate) loads: BTreeMap<Slice, SliceLoad>,
    /// What it reports of its other slices.
    pub(crate) usual_load: Option<SliceLoad>,
    pub(crate) stuck: Option<StuckRecord>,
}

impl Worker {
    pub(crate) fn new(id: &str) -> Self {
        let mut member = Member::guarded(id);
        member.template.key_order = Some(true);
        let (grants, revoking, loads) = Default::default();
        Self { member, grants, revoking, loads, usual_load: None, stuck: None }
    }

    pub(crate) fn heartbeat(&self) -> Heartbeat {
        let held = || self.grants.iter().chain(&self.revoking);
        let owned = held().map(|(_, grant)| OwnedShard {
            shard_index: grant.shard_index,
            keys: grant.keys,
            grant_epoch: Some(grant.grant_epoch),
            finished: None,
        });
        let progress = held().map(|(slice, grant)| Progress {
            shard: http::Shard { shard_index: slice.shard },
            stream_key: None,
            last_delivered_id: None,
            last_acked_id: None,
            pending_count: None,
            stuck: self.stuck.clone(),
            keys: grant.keys,
            load: self.loads.get(slice).copied().or(self.usual_load),
        });
        Heartbeat {
            owned_shards: owned.collect(),
            shard_progress: Some(progress.collect()),
            ..self.member.heartbeat()
        }
    }

    pub(crate) fn hear(&mut self, reply: &http::HeartbeatReply) {
        if reply.metadata_version < self.member.seen_version {
            return;
        }
        self.member.hear(reply);
        let by_slice = |grant: &ShardGrant| (slice_of(grant), grant.clone());
        let held =
            |(slice, _): &(Slice, _)| self.grants.contains_key(slice) || self.revoking.contains_key(slice);
        self.revoking = reply.assignment.revoking_grants.iter().map(by_slice).filter(held).collect();
        self.grants = reply.assignment.grants.iter().map(by_slice).collect();
    }

    pub(crate) fn reads(&self) -> Vec<String> {
        self.grants.keys().map(ToString::to_string).collect()
    }
}

impl World {
    /// Leases do not end in it, and read records are trimmed at once.
    pub(crate) fn ordered_by(order: GroupOrder, shard_count: u32) -> Self {
        let mut w = Self::empty();
        w.state.switch(FORMAT);
        let patient = Some(3_600_000);
        let body = Create {
            order: Some(order),
            member_lease_ms: patient,
            rebalance_timeout_ms: patient,
            keep: Some(0),
            ..shards(shard_count)
        };
        w.run(create_group("billing", &body)).unwrap();
        w
    }

    pub(crate) fn report(&mut self, worker: &mut Worker) {
        let reply = self.send(&worker.heartbeat());
        assert_eq!(reply.status, HeartbeatStatus::Ok, "{:?}", reply.message);
        worker.hear(&reply);
    }

    /// Has workers `m00`, `m01` and so on join, and take their shards. They report no load yet.
    pub(crate) fn hire(&mut self, count: usize) -> Vec<Worker> {
        let mut workers = Vec::from_iter((0..count).map(|number| Worker::new(&format!("m{number:02}"))));
        self.rebalance(&mut workers);
        workers
    }

    /// Lets workers report, give up and take slices, a few times in quick succession.
    pub(crate) fn rebalance(&mut self, workers: &mut [Worker]) {
        for _ in 0..5 {
            for worker in workers.iter_mut() {
                worker.revoking.clear();
                self.report(worker);
            }
            self.pass(0.01);
        }
    }

    /// Does that about once a second.
    pub(crate) fn work(&mut self, seconds: u32, workers: &mut [Worker]) {
        for _ in 0..seconds {
            self.pass(0.95);
            self.rebalance(workers);
        }
    }

    pub(crate) fn dismiss(&mut self, mut worker: Worker) {
        (worker.grants, worker.revoking) = Default::default();
        self.send(&Heartbeat { member_epoch: -1, ..worker.heartbeat() });
    }

    /// Gives slices to members, as a plan does.
    pub(crate) fn assignment(&self, slices: &[(&str, &str)]) -> Op {
        let group = self.group();
        let slices = slices.iter().map(|(text, member)| (slice(text), member.parse().unwrap())).collect();
        Op::Assign {
            stream: orders(),
            group: billing(),
            incarnation: group.incarnation,
            epoch: group.group_epoch,
            slices,
            paces: BTreeMap::new(),
        }
    }

    pub(crate) fn plans(&self) -> usize {
        self.log.iter().filter(|command| matches!(command.op, Op::Assign { .. })).count()
    }

    pub(crate) fn slice_count(&self) -> u32 {
        let group = self.state.group_shards(&orders(), &billing(), &BTreeMap::new()).unwrap();
        group.shards.iter().map(|shard| shard.slices.len() as u32).sum()
    }

    /// `GET G/shards`.
    pub(crate) fn status(&mut self) -> GroupShards {
        let shards = self.state.shards(&orders()).unwrap();
        let views = shards.iter().map(|(index, _)| (*index, self.redis.shard(index.0).view())).collect();
        self.leader.group_status(&self.state, (&orders(), &billing()), &views, self.now).unwrap()
    }
}
