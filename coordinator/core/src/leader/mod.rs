//! What only the leader keeps: leases, held heartbeats, and its work on Redis.
//!
//! None of it is replicated, and all of it can be rebuilt from the state. It changes the state only by
//! proposing commands that check what they were decided from, so they may be lost, repeated or late.

mod leases;
mod members;
mod reconciler;
mod status;
mod triage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{
    Delete, Deleted, Inspect, Inspected, ShardSpec, ShardView, Synced, Trim, Verified, Verify,
};
use rsc_protocol::{ShardIndex, SlotMap, StreamName};

pub use triage::{Call, Triage};

use crate::{Changes, Op, State, tuning};

/// One term's leader. Every `now` is the time on one monotonic clock, from any origin.
///
/// The caller passes the same [`State`] to every method, and shows it each change through
/// [`observe`](Self::observe) before it calls anything else.
#[derive(Debug)]
pub struct Leader {
    leases: leases::Leases,
    reconciler: reconciler::Reconciler,
    polled: Duration,
}

/// Something for the caller to start. It need not wait for the end.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Append this to the log. If that fails, the leader proposes it again.
    Propose(Op),
    /// Run this on Redis, and pass the result to [`Leader::completed`].
    Run(StepId, Step),
}

/// Names one run of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub(crate) u64);

/// A request to one shard.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Make the shard match a spec.
    Sync {
        /// The spec.
        spec: ShardSpec,
        /// It creates, seals, fences or moves a position, which a failover must not undo.
        wait_for_replicas: bool,
    },
    /// Look at the shard.
    Inspect(Inspect),
    /// Check that the shard has lost nothing.
    Verify(Verify),
    /// Apply retention.
    Trim(Trim),
    /// Delete the shard.
    Delete(Delete),
}

/// How a [`Step`] ended.
#[derive(Debug, Clone, PartialEq)]
pub enum StepResult {
    /// The answer to a sync.
    Synced(Synced),
    /// The answer to an inspection.
    Inspected(Inspected),
    /// The answer to a verification. None if there was none, as in a failover, which is no fault.
    Verified(Option<Verified>),
    /// A trim ran.
    Trimmed {
        /// It stopped at its own bound, and more can go.
        more: bool,
    },
    /// The answer to a delete.
    Deleted(Deleted),
    /// It failed or its outcome is unknown. The text is shown to users.
    Failed(String),
}

impl Leader {
    /// Takes over a state that has every committed entry. Every member gets a fresh lease, and every
    /// shard is synced.
    pub fn new(cluster_id: Arc<str>, state: &State, now: Duration) -> Self {
        Self {
            leases: leases::Leases::new(state, now),
            reconciler: reconciler::Reconciler::new(cluster_id, state, now),
            polled: now,
        }
    }

    /// Tells it which slots share a primary, so that one that hangs cannot take the others' steps.
    pub fn set_slot_map(&mut self, slots: SlotMap) {
        self.reconciler.set_slot_map(slots);
    }

    /// Shows it what the last command changed.
    pub fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        self.leases.observe(state, changes, now);
        self.reconciler.observe(state, changes, now);
    }

    /// What is due.
    pub fn poll(&mut self, state: &State, now: Duration) -> Vec<Action> {
        if now.saturating_sub(self.polled) > tuning::STALL {
            self.leases.forgive(now);
        }
        self.polled = now;
        let mut actions: Vec<_> = self.leases.poll(state, now).into_iter().map(Action::Propose).collect();
        self.reconciler.poll(state, now, &mut actions);
        actions
    }

    /// When to [`poll`](Self::poll) next, which may be in the past. Any other call can bring it forward.
    pub fn next_wake(&self) -> Duration {
        let timers = self.leases.next_wake().into_iter().chain(self.reconciler.next_wake());
        timers.fold(self.polled + tuning::TICK, Ord::min)
    }

    /// Takes a step's result. One that comes twice, or after the step timed out, is ignored.
    pub fn completed(&mut self, state: &State, step: StepId, result: StepResult, now: Duration) {
        self.reconciler.completed(state, step, result, now);
    }

    /// A client found these shards missing from Redis. They are looked at, and repaired, before all others.
    pub fn hurry(&mut self, state: &State, stream: &StreamName, shards: &[ShardIndex], now: Duration) {
        if let Ok(stream) = state.live(stream) {
            self.reconciler.hurry(stream.incarnation, shards, now);
        }
    }

    /// Why work on a stream is failing, if it is.
    pub fn trouble(&self, stream: &StreamName) -> Option<String> {
        self.reconciler.trouble(stream)
    }

    /// The same for every stream.
    pub fn troubles(&self) -> Vec<(StreamName, String)> {
        self.reconciler.streams().filter_map(|name| Some((name.clone(), self.trouble(name)?))).collect()
    }

    /// What Redis last told of a stream's shards. A shard whose last step failed is left out.
    pub fn views(&self, state: &State, stream: &StreamName) -> BTreeMap<ShardIndex, ShardView> {
        state.live(stream).map(|stream| self.reconciler.views(stream.incarnation)).unwrap_or_default()
    }
}
