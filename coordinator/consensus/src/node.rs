//! The handle of a running node. No call outlasts its deadline or the node.

use std::sync::Arc;

use bytes::Bytes;
use openraft::ReadPolicy;
use openraft::errors::{LinearizableReadError, RaftError};
use rsc_raft_store::{Machine, Payload};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::admin::AddOrReplace;
use crate::config::Config;
use crate::engine::Engine;
use crate::error::{CallError, ChangeError, StartError, Stopped};
use crate::limits::{HAND_OVER_TIMEOUT, MAX_COMMAND_BYTES};
use crate::proposals::Proposal;
use crate::report::NodeReport;
use crate::status::Status;
use crate::{routes, tasks};

/// A running Raft node. Clones share it, and dropping the last one stops it.
///
/// Every method is cancel-safe in that the node stays sound. What a dropped call began may still take effect.
#[derive(Clone)]
pub struct Node {
    engine: Arc<Engine>,
    _stop_on_drop: Arc<DropGuard>,
}

impl Node {
    /// Opens the data directory, rebuilds `machine` from it and starts the node. It does not wait for peers.
    pub async fn start(config: Config, machine: Arc<dyn Machine>) -> Result<Self, StartError> {
        let stop = CancellationToken::new();
        let guard = Arc::new(stop.clone().drop_guard());
        Ok(Self { engine: tasks::start(config, machine, stop).await?, _stop_on_drop: guard })
    }

    /// The routes that peers call, all under `/raft/`.
    ///
    /// They authenticate, limit bodies and time out by themselves. Keep them outside the layers for clients.
    pub fn router(&self) -> axum::Router {
        routes::router(self.engine.clone())
    }

    /// Replicates `command`, applies it here and returns the machine's reply.
    pub async fn propose(&self, command: Bytes, deadline: Instant) -> Result<Bytes, CallError> {
        if command.len() > MAX_COMMAND_BYTES {
            return Err(CallError::TooLarge(command.len()));
        }
        self.bounded(deadline, async {
            let (reply, answer) = oneshot::channel();
            drop(self.engine.proposals.send(Proposal { command, reply }).await);
            match answer.await {
                Ok(result) => result,
                Err(_) => Err(self.stopped().await.into()),
            }
        })
        .await
    }

    /// Returns once this node's machine holds every command that any node acknowledged before the call.
    ///
    /// It costs one round of heartbeats, which concurrent callers share. It does not rely on clocks.
    pub async fn confirm_leadership(&self, deadline: Instant) -> Result<(), CallError> {
        self.bounded(deadline, async {
            loop {
                match self.engine.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                    Ok(_) => return Ok(()),
                    // openraft gives up after one leader lease, so this does not spin.
                    Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) => {}
                    Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(_))) => {
                        return Err(CallError::NotLeader);
                    }
                    Err(RaftError::Fatal(_)) => return Err(self.stopped().await.into()),
                }
            }
        })
        .await
    }

    /// Whether this node leads, and a quorum confirmed that so recently that no other can have been elected.
    ///
    /// It relies on clocks.
    pub fn has_leader_lease(&self) -> bool {
        self.engine.has_leader_lease()
    }

    /// Whether this node leads, and has heard from a quorum recently enough to take writes. Unlike the lease, which a
    /// late heartbeat ends, this does not prove that no other node leads.
    pub fn has_quorum(&self) -> bool {
        self.engine.has_quorum()
    }

    /// Whether this node has recently heard from a leader, or as the leader from a quorum. If not, the leader
    /// in its status is only the last one that it knew: with pre-vote, a minority never leaves its term.
    pub fn is_in_touch(&self) -> bool {
        self.engine.is_in_touch()
    }

    /// This node's view now.
    pub fn status(&self) -> Status {
        self.engine.status.borrow().clone()
    }

    /// This node's view as it changes, other than in its commit index. Do not hold a borrow across an await.
    pub fn watch(&self) -> watch::Receiver<Status> {
        self.engine.status.subscribe()
    }

    /// Prepares to shut down: stands for no more elections and, if this node leads, passes that on.
    ///
    /// Keep serving the router until it returns, which is within a few seconds whether or not it worked.
    pub async fn hand_over(&self) {
        self.engine.stand_no_more();
        let deadline = Instant::now() + HAND_OVER_TIMEOUT;
        let passed =
            self.on_runtime(deadline, async move |engine| engine.transfer_leadership(None, deadline).await);
        if passed.await == Err(CallError::TimedOut.into()) {
            tracing::warn!("no other node took over as leader in time");
        }
    }

    /// Stops the node, and returns once its data directory is free.
    pub async fn shutdown(&self) {
        self.engine.stop.cancel();
        self.stopped().await;
    }

    /// Waits until the node has stopped, and says why it did.
    pub async fn stopped(&self) -> Stopped {
        self.engine.stopped().await
    }

    /// Adds the running node at `url` as a learner, and returns once it has caught up and votes.
    pub async fn add_node(&self, node_id: u64, url: &str, deadline: Instant) -> Result<(), ChangeError> {
        let url = url.to_owned();
        self.on_runtime(deadline, async move |engine| {
            engine.admit_node(AddOrReplace::Add, node_id, &url).await
        })
        .await
    }

    /// Has the running node at `url` take over a node id, and returns once it votes.
    ///
    /// It may have an empty data directory, or the old one at a new address.
    pub async fn replace_node(&self, node_id: u64, url: &str, deadline: Instant) -> Result<(), ChangeError> {
        let url = url.to_owned();
        self.on_runtime(deadline, move |engine| async move {
            engine.admit_node(AddOrReplace::Replace, node_id, &url).await
        })
        .await
    }

    /// Removes a node. Asked to remove itself, the leader hands over and returns [`CallError::NotLeader`].
    pub async fn remove_node(&self, node_id: u64, deadline: Instant) -> Result<(), ChangeError> {
        self.on_runtime(deadline, async move |engine| engine.remove_node(node_id, deadline).await).await
    }

    /// Makes another voter the leader.
    pub async fn transfer_to(&self, node_id: u64, deadline: Instant) -> Result<(), ChangeError> {
        self.on_runtime(deadline, move |engine| async move {
            engine.transfer_leadership(Some(node_id), deadline).await
        })
        .await
    }

    /// Commits `command`, which raises [`Machine::format`] to `format`, but only if every node answers that it can
    /// apply that format.
    pub async fn switch_format(
        &self,
        format: u32,
        command: Bytes,
        deadline: Instant,
    ) -> Result<(), ChangeError> {
        self.on_runtime(deadline, async move |engine| engine.switch_format(format, Payload(command)).await)
            .await
    }

    /// Calls every node, and reports on each. Only the leader can.
    pub async fn node_reports(&self, deadline: Instant) -> Result<Vec<NodeReport>, CallError> {
        self.on_runtime(deadline, async |engine| engine.node_reports().await).await
    }

    /// Runs `work` on the node's own runtime, since it calls peers.
    async fn on_runtime<T, E, F>(
        &self,
        deadline: Instant,
        work: impl FnOnce(Arc<Engine>) -> F,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<CallError> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(self.engine.runtime.spawn(work(self.engine.clone())));
        self.bounded(deadline, async { task.await.map_err(|_| CallError::TimedOut) }).await?
    }

    async fn bounded<T>(
        &self,
        deadline: Instant,
        call: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let result = tokio::select! {
            biased;
            result = call => result,
            () = self.engine.stop.cancelled() => Err(CallError::TimedOut),
            () = sleep_until(deadline) => Err(CallError::TimedOut),
        };
        match result {
            Err(CallError::TimedOut) if self.engine.stop.is_cancelled() => Err(self.stopped().await.into()),
            result => result,
        }
    }
}
