//! The leader's background tasks. The main one carries out what `rsc-core` asks for by itself: expiring members,
//! and steps in Redis.
//!
//! Each action is a task of its own and holds no lock while it waits, so a slow Redis delays nothing else.
//! `rsc-core` bounds how many are open.

use std::sync::Arc;

use rsc_core::{Action, FORMAT, Finding, KeySample, Op, State, Step, StepResult};
use rsc_protocol::http::Direction;
use rsc_protocol::{EntryId, ShardKey};
use rsc_redis::Topology;
use rsc_shard::{RangeRead, Shards};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::leadership::Leadership;
use crate::limits;

/// This node's latest probe of Redis. `None` until the first has ended.
pub(crate) type RedisStatus = Option<Result<Topology, rsc_redis::Error>>;

/// Runs the tasks. It returns if one panicked, or if a snapshot has replaced the state that `leadership` began with.
pub(crate) async fn lead(
    leadership: &Arc<Leadership>,
    probes: watch::Receiver<RedisStatus>,
) -> Result<(), JoinError> {
    tokio::select! {
        ended = leadership.run_actions(probes.clone()) => ended,
        never = leadership.upgrade_format() => never,
        never = leadership.follow_replicas(probes.clone()) => never,
        never = leadership.keep_auditing_categories() => never,
        never = leadership.keep_finding_foreign_readers() => never,
        never = leadership.keep_expiring_tombstones(probes.clone()) => never,
    }
}

impl Leadership {
    async fn run_actions(
        self: &Arc<Self>,
        mut probes: watch::Receiver<RedisStatus>,
    ) -> Result<(), JoinError> {
        let mut actions = JoinSet::new();
        let this = self.clone();
        actions.spawn(async move { this.monitor.keep_history().await });
        probes.mark_changed();
        loop {
            // Without a quorum no heartbeat is served, which is not the members' fault. So do not poll:
            // `rsc-core` then sees the gap between two polls, and renews every lease.
            while self.confirm_by_lease(Instant::now() + limits::REQUEST_TIMEOUT).await.is_err() {
                sleep(limits::MAX_BACKOFF).await;
            }
            let polled = self.state.with(|state, local| {
                let due = local.leader.poll(state, local.now());
                local.next_poll = local.leader.next_wake();
                local.sweep();
                (due, local.instant(local.next_poll))
            });
            let Ok((due, wake)) = polled else { return Ok(()) };
            for action in due {
                actions.spawn(self.clone().act(action));
            }
            loop {
                tokio::select! {
                    () = sleep_until(wake) => break,
                    () = self.state.wakeup.notified() => break,
                    Some(ended) = actions.join_next() => ended?,
                    Ok(()) = probes.changed() => {
                        let probe = probes.borrow().clone();
                        if let Some(Ok(topology)) = probe {
                            drop(self.state.with(|_, local| local.leader.set_slot_map(topology.slots)));
                        }
                    }
                }
            }
        }
    }

    async fn act(self: Arc<Self>, action: Action) {
        match action {
            Action::Propose(op) => {
                if let Err(error) = self.write(op, None, Instant::now() + limits::REQUEST_TIMEOUT).await {
                    tracing::debug!(%error, "a proposal was lost, and will be made again");
                }
            }
            Action::Run(id, step) => {
                let result = run(&self.shards, &step).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "a step in Redis failed, and will be tried again");
                    StepResult::Failed(error.to_string())
                });
                self.monitor.readings.record(&self.shards, &step, &result).await;
                drop(self.state.with(|state, local| local.leader.completed(state, id, result, local.now())));
            }
        }
    }

    /// Switches the cluster to this release's format, as soon as every node can apply it.
    async fn upgrade_format(&self) -> ! {
        self.first_upgrade_attempt().await;
        while self.ensure_format(FORMAT, Instant::now() + limits::REQUEST_TIMEOUT).await.is_err() {
            sleep(limits::FORMAT_CHECK_EVERY).await;
        }
        std::future::pending().await
    }

    /// Raises the `minReplicas` of `auto` streams to 1 once every Redis primary has had a replica.
    ///
    /// It is stored because Redis forgets its replicas when it restarts or fails over, and released SDKs know only
    /// the number.
    async fn follow_replicas(&self, mut probes: watch::Receiver<RedisStatus>) -> ! {
        while probes.changed().await.is_ok() {
            let replicated = matches!(&*probes.borrow(), Some(Ok(topology)) if topology.is_replicated());
            if replicated {
                for op in self.state.with(|state, _| replica_findings(state)).unwrap_or_default() {
                    // One that is lost is made again after the next probe.
                    drop(self.write(op, None, Instant::now() + limits::REQUEST_TIMEOUT).await);
                }
            }
        }
        std::future::pending().await
    }

    /// Deletes old tombstones on a Redis that may evict keys with a TTL, where they are given none.
    async fn keep_expiring_tombstones(&self, probes: watch::Receiver<RedisStatus>) -> ! {
        sleep(limits::FIRST_TOMBSTONE_SCAN).await;
        loop {
            let gives_ttls = matches!(
                &*probes.borrow(),
                Some(Ok(topology)) if topology.primaries.iter().all(|it| it.eviction_policy == "noeviction")
            );
            if !gives_ttls && let Err(error) = self.shards.expire_tombstones().await {
                tracing::warn!(%error, "old tombstones could not be deleted, and wait for the next scan");
            }
            sleep(limits::TOMBSTONE_SCAN_EVERY).await;
        }
    }
}

fn replica_findings(state: &State) -> Vec<Op> {
    let found = |(stream, incarnation)| Op::Found { stream, incarnation, finding: Finding::Replicated };
    state.awaiting_replicas().map(found).collect()
}

async fn run(shards: &Shards, step: &Step) -> Result<StepResult, rsc_redis::Error> {
    Ok(match step {
        Step::Sync { spec, wait_for_replicas: false } => StepResult::Synced(shards.sync(spec).await?),
        Step::Sync { spec, wait_for_replicas: true } => {
            StepResult::Synced(shards.with_failover_check(&spec.shard.key, shards.sync(spec)).await?)
        }
        Step::Inspect(inspect) => StepResult::Inspected(
            shards.inspect_counting(inspect, Instant::now() + limits::LAG_COUNT_TIMEOUT).await?,
        ),
        // The inspection before it has shown whatever is wrong with the shard, so an error here is a failover.
        Step::Verify(verify) => StepResult::Verified(shards.verify(verify).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "a shard could not be verified, and will be after the next look");
            None
        })),
        Step::Trim(trim) => StepResult::Trimmed { more: shards.trim(trim).await?.more },
        Step::Delete(delete) => StepResult::Deleted(shards.delete(delete).await?),
        Step::MoveHeld(keys) => StepResult::Moved(shards.move_held(keys).await?),
        Step::SampleKeys { shard, records } => {
            StepResult::Sampled(sample_keys(shards, &shard.key, *records).await)
        }
    })
}

async fn sample_keys(shards: &Shards, key: &ShardKey, records: usize) -> KeySample {
    let range = EntryId::ZERO..=EntryId::MAX;
    let read = RangeRead { range, direction: Direction::Backward, records, bytes: limits::KEY_SAMPLE_BYTES };
    match shards.read_range(key, &read).await {
        Ok(mut newest) => {
            let within_limit = std::iter::from_fn(|| {
                (newest.unpacked_bytes() < limits::KEY_SAMPLE_UNPACKED_BYTES).then(|| newest.next())?
            });
            KeySample::of(within_limit.take(records).filter_map(|(_, record)| record.ok()))
        }
        Err(error) => {
            tracing::debug!(%error, "a shard's keys could not be sampled");
            KeySample::default()
        }
    }
}
