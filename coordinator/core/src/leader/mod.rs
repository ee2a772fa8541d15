//! What only the leader keeps: leases, held heartbeats, plans, write rates, and its work on Redis.
//!
//! None of it is replicated, and all of it can be rebuilt from the state. It changes the state only by
//! proposing commands. Each checks the state that it was decided from, so it may be lost, repeated or late.

mod autoscaling;
mod balancing;
pub(crate) mod heartbeats;
mod members;
mod obstacles;
mod planning;
mod reshard_check;
mod status;
mod useful_members;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::ShardView;
use rsc_protocol::{ShardIndex, SlotMap, StreamName};

use self::autoscaling::Autoscalers;
use self::planning::Planning;
use crate::action::{Action, StepId, StepResult};
use crate::changes::Changes;
use crate::leases::Leases;
use crate::limits;
use crate::reconciler::Reconciler;
use crate::state::State;

/// The leader's state for one Raft term. Every `now` is the time on one monotonic clock, from any origin.
///
/// The caller passes the same [`State`] to every method, and passes each change to
/// [`observe`](Self::observe) before it calls anything else.
#[derive(Debug)]
pub struct Leader {
    leases: Leases,
    planning: Planning,
    autoscalers: Autoscalers,
    reconciler: Reconciler,
    polled: Duration,
}

impl Leader {
    /// Takes over a state that has every committed entry. Every member gets a fresh lease, and every
    /// shard is synced.
    pub fn new(cluster_id: Arc<str>, state: &State, now: Duration) -> Self {
        Self {
            leases: Leases::new(state, now),
            planning: Planning::new(state),
            autoscalers: Autoscalers::new(state, now),
            reconciler: Reconciler::new(cluster_id, state, now),
            polled: now,
        }
    }

    /// Tells it which slots share a primary, so that a primary that hangs delays only its own shards.
    pub fn set_slot_map(&mut self, slots: SlotMap) {
        self.reconciler.set_slot_map(slots);
    }

    /// Tells it what the last command changed.
    pub fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        self.leases.observe(state, changes, now);
        self.planning.observe(state, changes, now);
        self.autoscalers.observe(state, changes, now);
        self.reconciler.observe(state, changes, now);
    }

    /// The actions that are due.
    pub fn poll(&mut self, state: &State, now: Duration) -> Vec<Action> {
        if now.saturating_sub(self.polled) > limits::STALL {
            self.leases.renew_all(now);
        }
        self.polled = now;
        let mut actions: Vec<_> = self.leases.poll(state, now).into_iter().map(Action::Propose).collect();
        actions.extend(self.planning.poll(state, &self.leases, now).into_iter().map(Action::Propose));
        actions.extend(self.autoscale(state, now).into_iter().map(Action::Propose));
        self.reconciler.poll(state, now, &mut actions);
        actions
    }

    /// When to [`poll`](Self::poll) next, which may be in the past. Any other call can bring it forward.
    pub fn next_wake(&self) -> Duration {
        let timers = [
            self.leases.next_wake(),
            self.planning.next_wake(),
            self.autoscalers.next_wake(),
            self.reconciler.next_wake(),
        ];
        timers.into_iter().flatten().fold(self.polled + limits::TICK, Ord::min)
    }

    /// Takes a step's result. One that comes twice, or after the step timed out, is ignored.
    pub fn completed(&mut self, state: &State, step: StepId, result: StepResult, now: Duration) {
        self.reconciler.completed(state, step, result, now);
    }

    /// A client found these shards missing from Redis. They are inspected and repaired before all others.
    pub fn prioritize(&mut self, state: &State, stream: &StreamName, shards: &[ShardIndex], now: Duration) {
        if let Ok(stream) = state.ready_stream(stream) {
            self.reconciler.prioritize(stream.incarnation, shards, now);
        }
    }

    /// Why work on a stream is failing, if it is.
    pub fn stream_error(&self, stream: &StreamName) -> Option<String> {
        self.reconciler.stream_error(stream)
    }

    /// The same for every stream.
    pub fn stream_errors(&self) -> Vec<(StreamName, String)> {
        self.reconciler.streams().filter_map(|name| Some((name.clone(), self.stream_error(name)?))).collect()
    }

    /// The latest views of a stream's shards. A shard whose last step failed is left out.
    pub fn views(&self, state: &State, stream: &StreamName) -> BTreeMap<ShardIndex, ShardView> {
        state.ready_stream(stream).map(|stream| self.reconciler.views(stream.incarnation)).unwrap_or_default()
    }
}
