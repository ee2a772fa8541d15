//! Carries out what `rsc-core` asks for by itself: expiring members, and steps in Redis.
//!
//! Each action is a task of its own and holds no lock while it waits, so a slow Redis delays nothing else.
//! `rsc-core` bounds how many are open.

use std::sync::Arc;

use rsc_core::{Action, Step, StepResult};
use rsc_protocol::{ShardIndex, StreamName};
use rsc_shard::Shards;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::Term;
use crate::bounds;
use crate::http::ApiError;

impl Term {
    /// Returns if a duty panicked, or if a snapshot has replaced the state that the term began with.
    pub(super) async fn run_duties(self: &Arc<Self>) -> Result<(), JoinError> {
        let mut actions = JoinSet::new();
        actions.spawn(self.clone().keep_history());
        let mut probes = self.app.redis.watch();
        probes.mark_changed();
        loop {
            // Without a quorum no heartbeat is served, and that silence is not the members'. `rsc-core` sees
            // the gap between two polls, and renews every lease.
            while self.leased(Instant::now() + bounds::PATIENCE).await.is_err() {
                sleep(bounds::LAST_RETRY).await;
            }
            let polled = self.with(|state, desk| {
                let due = desk.leader.poll(state, desk.now());
                desk.planned = desk.leader.next_wake();
                desk.sweep();
                (due, desk.instant(desk.planned))
            });
            let Ok((due, wake)) = polled else { return Ok(()) };
            for action in due {
                actions.spawn(self.clone().act(action));
            }
            loop {
                tokio::select! {
                    () = sleep_until(wake) => break,
                    () = self.alarm.notified() => break,
                    Some(ended) = actions.join_next() => ended?,
                    Ok(()) = probes.changed() => {
                        let probe = probes.borrow().clone();
                        if let Some(Ok(topology)) = probe {
                            drop(self.with(|_, desk| desk.leader.set_slot_map(topology.slots)));
                        }
                    }
                }
            }
        }
    }

    /// Puts the steps of these shards before all others.
    pub(crate) fn hurry(&self, stream: &StreamName, shards: &[ShardIndex]) -> Result<(), ApiError> {
        if shards.is_empty() {
            return Ok(());
        }
        self.with(|state, desk| desk.leader.hurry(state, stream, shards, desk.now()))
    }

    async fn act(self: Arc<Self>, action: Action) {
        match action {
            Action::Propose(op) => {
                if let Err(error) = self.write(op, None, Instant::now() + bounds::PATIENCE).await {
                    tracing::debug!(%error, "a proposal was lost, and will be made again");
                }
            }
            Action::Run(id, step) => {
                let result = run(&self.app.shards, &step).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "a step in Redis failed, and will be tried again");
                    StepResult::Failed(error.to_string())
                });
                self.monitor.readings.record(&self.app.shards, &step, &result).await;
                drop(self.with(|state, desk| desk.leader.completed(state, id, result, desk.now())));
            }
        }
    }
}

async fn run(shards: &Shards, step: &Step) -> Result<StepResult, rsc_shard::Error> {
    Ok(match step {
        Step::Sync { spec, wait_for_replicas: false } => StepResult::Synced(shards.sync(spec).await?),
        Step::Sync { spec, wait_for_replicas: true } => {
            StepResult::Synced(shards.outside_failover(&spec.shard.key, shards.sync(spec)).await?)
        }
        Step::Inspect(inspect) => StepResult::Inspected(
            shards.inspect_counting(inspect, Instant::now() + bounds::AUDIT_COUNTING).await?,
        ),
        // The inspection before it has shown whatever is wrong with the shard, so an error here is a failover.
        Step::Verify(verify) => StepResult::Verified(shards.verify(verify).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "a shard could not be verified, and will be after the next look");
            None
        })),
        Step::Trim(trim) => StepResult::Trimmed { more: shards.trim(trim).await?.more },
        Step::Delete(delete) => StepResult::Deleted(shards.delete(delete).await?),
    })
}
