//! Decides when `--idle-exit` fires. Silence alone is not enough: a consumer is also silent while it waits for
//! its shards, and while Redis is down.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rsc::api::{GroupShard, GroupShards, GroupState};
use rsc::{
    Admin, ConsumerBuilder, GrantEpoch, GroupName, GroupOrder, KeyRange, ShardIndex, ShardLease, StreamName,
};
use tokio::time::{sleep, timeout};

use crate::limits::{IDLE_PROBE, POLL};

pub(super) struct Activity(Mutex<State>);

struct State {
    /// When a record was last written, a shard granted or Redis found down.
    last: Instant,
    writes: usize,
    grants: BTreeSet<(ShardIndex, KeyRange, GrantEpoch)>,
}

/// A write in progress, which is activity for as long as it takes.
pub(super) struct Writing<'a>(&'a Activity);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.touch().writes -= 1;
    }
}

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { last: Instant::now(), writes: 0, grants: BTreeSet::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn touch(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        state.last = Instant::now();
        state
    }

    fn quiet_for(&self) -> Duration {
        let state = self.state();
        if state.writes > 0 { Duration::ZERO } else { state.last.elapsed() }
    }

    pub(super) fn writing(&self) -> Writing<'_> {
        self.touch().writes += 1;
        Writing(self)
    }

    /// Follows the shards that `consumer` holds.
    pub(super) fn track(self: &Arc<Self>, consumer: ConsumerBuilder) -> ConsumerBuilder {
        let note = |held: bool| {
            let activity = self.clone();
            move |lease: ShardLease| {
                let grant = (lease.shard, lease.keys, lease.fencing_token);
                if held {
                    activity.touch().grants.insert(grant);
                } else {
                    activity.state().grants.remove(&grant);
                }
                std::future::ready(())
            }
        };
        consumer.on_assigned(note(true)).on_revoked(note(false)).on_lost(note(false))
    }

    pub(super) async fn until_idle(
        &self,
        limit: Duration,
        redis: &rsc_redis::Redis,
        admin: &Admin,
        stream: &StreamName,
        group: &GroupName,
    ) {
        loop {
            sleep(limit.saturating_sub(self.quiet_for()).max(POLL)).await;
            let quiet_since = self.state().last;
            if self.quiet_for() < limit {
                continue;
            }
            if !matches!(timeout(IDLE_PROBE, redis.ping()).await, Ok(Ok(_))) {
                drop(self.touch());
                continue;
            }
            let view = timeout(IDLE_PROBE, admin.group_shards(stream.as_str(), group.as_str())).await;
            let state = self.state();
            let held = state.grants.iter().map(|&(shard, ..)| shard).collect();
            let nothing_waits = match view {
                Ok(Ok(view)) => nothing_waits(&view, &held),
                // Consuming works without a coordinator. If none answers, it is enough that our own shards are quiet.
                _ => !state.grants.is_empty(),
            };
            if nothing_waits && state.last == quiet_since {
                return;
            }
        }
    }
}

fn nothing_waits(view: &GroupShards, held: &BTreeSet<ShardIndex>) -> bool {
    let owned = view.shards.iter().filter(|shard| shard.owner.is_some()).count();
    // Without a shard we have either not joined yet, or the group has more members than shards.
    let joined = !held.is_empty() || view.group.current_assignment_summary.len() > owned;
    // A shard without an owner belongs to the next generation, and a spare member stands by for every shard.
    let may_be_ours =
        |shard: &GroupShard| held.is_empty() || shard.owner.is_none() || held.contains(&shard.shard_index);
    // Ordered by key, any member can get a share of any shard's backlog, but not of its held keys.
    let waiting = |shard: &GroupShard| match shard.lag.unwrap_or(0) {
        lag if may_be_ours(shard) => lag,
        lag if view.group.order == GroupOrder::Key => {
            lag.saturating_sub(shard.held.map_or(0, |held| held.records))
        }
        _ => 0,
    };
    let has_lag = view.shards.iter().any(|shard| waiting(shard) > 0);
    let has_outputs = view.shards.iter().any(|shard| may_be_ours(shard) && shard.waiting_outputs > Some(0));
    view.group.state == GroupState::Stable && joined && !has_lag && !has_outputs
}
