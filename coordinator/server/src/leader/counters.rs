//! Counts what happens to each group while this node leads: heartbeats, expiries and rebalances.
//!
//! It runs under the lock on the metadata, so its cost must depend on the size of a change, and never on that of
//! the group.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use rsc_core::{Changes, Event, FenceCause, State};
use rsc_protocol::http::{HeartbeatStatus, MigrationState};
use rsc_protocol::{GroupName, MemberId, StreamName};

use crate::limits;

#[derive(Default)]
pub(crate) struct Counters {
    groups: HashMap<StreamName, HashMap<GroupName, Tracked>>,
    /// When each reshard that is under way began, by its id, if that was under this leader.
    reshards: HashMap<StreamName, HashMap<String, Duration>>,
}

#[derive(Clone)]
pub(crate) struct GroupCounters {
    pub(crate) heartbeats: HashMap<HeartbeatStatus, u64>,
    pub(crate) expired: u64,
    /// Rebalances that began.
    pub(crate) rebalances: u64,
    /// The seconds of those that ended.
    pub(crate) durations: Histogram,
}

impl Default for GroupCounters {
    fn default() -> Self {
        let durations = Histogram::new(limits::REBALANCE_BUCKETS);
        Self { heartbeats: [(HeartbeatStatus::Ok, 0)].into(), expired: 0, rebalances: 0, durations }
    }
}

/// A rebalance begins when the epoch rises or a shard must move, and ends when none is moving.
#[derive(Default)]
struct Tracked {
    counters: GroupCounters,
    epoch: u64,
    moving: BTreeSet<MemberId>,
    since: Option<Duration>,
}

impl Counters {
    fn of(&mut self, stream: &StreamName, group: &GroupName) -> &mut Tracked {
        self.groups.entry(stream.clone()).or_default().entry(group.clone()).or_default()
    }

    pub(crate) fn get(&self, stream: &StreamName, group: &GroupName) -> GroupCounters {
        self.groups
            .get(stream)
            .and_then(|groups| groups.get(group))
            .map(|it| it.counters.clone())
            .unwrap_or_default()
    }

    /// When a reshard began, or else when this node began to lead: an earlier leader had another clock.
    pub(crate) fn reshard_began(&self, stream: &StreamName, id: &str) -> Duration {
        self.reshards.get(stream).and_then(|reshards| reshards.get(id)).copied().unwrap_or_default()
    }

    pub(crate) fn heartbeat(
        &mut self,
        state: &State,
        (stream, group): (&StreamName, &GroupName),
        status: HeartbeatStatus,
    ) {
        // A client can name any group.
        if state.group_epoch(stream, group).is_some() {
            *self.of(stream, group).counters.heartbeats.entry(status).or_default() += 1;
        }
    }

    pub(crate) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        let stream = &changes.stream;
        for event in &changes.events {
            if let Event::Fenced { group, cause: FenceCause::Expired, .. } = event {
                self.of(stream, group).counters.expired += 1;
            } else if let Event::Reshard { id, state, .. } = event {
                let reshards = self.reshards.entry(stream.clone()).or_default();
                match state {
                    MigrationState::Preparing | MigrationState::RollingBack => {
                        reshards.insert(id.to_string(), now)
                    }
                    MigrationState::Deprecated | MigrationState::RolledBack => {
                        reshards.remove(&id.to_string())
                    }
                    _ => None,
                };
            }
        }
        if changes.routing && state.routing_head(stream, None).is_err() {
            self.reshards.remove(stream);
        }
        let mut touched = BTreeSet::new();
        for (group, member) in &changes.members {
            let moving = &mut self.of(stream, group).moving;
            match state.is_moving(stream, group, member) {
                true => moving.insert(member.clone()),
                false => moving.remove(member),
            };
            touched.insert(group);
        }
        for group in touched {
            self.of(stream, group).settle(state.group_epoch(stream, group).unwrap_or_default(), now);
        }
        if changes.routing
            && let Some(groups) = self.groups.get_mut(stream)
        {
            groups.retain(|group, _| state.group_epoch(stream, group).is_some());
            if groups.is_empty() {
                self.groups.remove(stream);
            }
        }
    }
}

impl Tracked {
    fn settle(&mut self, epoch: u64, now: Duration) {
        let rose = std::mem::replace(&mut self.epoch, epoch) != epoch;
        if self.since.is_none() && (rose || !self.moving.is_empty()) {
            self.since = Some(now);
            self.counters.rebalances += 1;
        }
        if let Some(since) = self.since.take_if(|_| self.moving.is_empty()) {
            self.counters.durations.observe((now - since).as_secs_f64());
        }
    }
}
