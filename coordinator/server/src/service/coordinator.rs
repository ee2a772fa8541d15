//! What all requests and tasks of one node share, and the task that follows who leads.

use std::sync::{Arc, OnceLock};

use rsc_consensus::{Node, Status};
use rsc_shard::Shards;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::redis_probe::RedisProbe;
use crate::auth::Authenticator;
use crate::budget::MemoryBudgets;
use crate::config::Config;
use crate::leader::{self, LeaderLocation, LeaderState, Leadership};
use crate::limits;
use crate::metadata::Replica;

pub(crate) struct Coordinator {
    pub(crate) node_id: u64,
    /// It calls no peer without TLS.
    pub(crate) is_tls_only: bool,
    /// Set before any leader is known.
    cluster_id: OnceLock<Arc<str>>,
    pub(crate) raft: Node,
    pub(crate) replica: Arc<Replica<LeaderState>>,
    /// Changes only with the leader or its term, as every held request waits on it.
    pub(crate) leader: watch::Sender<LeaderLocation>,
    pub(crate) shards: Shards,
    pub(crate) redis: RedisProbe,
    pub(crate) authenticator: Authenticator,
    pub(crate) memory: MemoryBudgets,
    /// Cancelled when the node closes its port. Held requests are then answered.
    pub(crate) closing: CancellationToken,
}

impl Coordinator {
    pub(crate) fn new(
        config: &Config,
        raft: Node,
        replica: Arc<Replica<LeaderState>>,
        shards: Shards,
    ) -> Self {
        Self {
            node_id: config.node_id,
            is_tls_only: config.is_tls_only(),
            cluster_id: OnceLock::new(),
            raft,
            replica,
            leader: watch::Sender::new(LeaderLocation::Unknown),
            shards,
            redis: RedisProbe::default(),
            authenticator: Authenticator::new(config.token_life, config.change_rate),
            memory: MemoryBudgets::new(config.request_memory),
            closing: CancellationToken::new(),
        }
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(|id| &**id)
    }

    pub(crate) fn leader_id(&self) -> Option<u64> {
        match &*self.leader.borrow() {
            LeaderLocation::Unknown => None,
            LeaderLocation::Local(_) => Some(self.node_id),
            LeaderLocation::Remote { node_id, .. } => Some(*node_id),
        }
    }

    /// Keeps `leader` in step with Raft, and runs the leader's tasks while that is this node.
    pub(crate) async fn follow_leader(self: Arc<Self>) -> anyhow::Result<()> {
        let mut statuses = self.raft.watch();
        loop {
            let status = statuses.borrow_and_update().clone();
            let cluster_id =
                status.cluster_id.map(|id| self.cluster_id.get_or_init(|| id.to_string().into()));
            let changed = until_change(&mut statuses, &status);
            match (cluster_id, &status.leader) {
                (Some(cluster_id), _) if status.leading.is_some() => {
                    tokio::select! {
                        failed = self.lead(cluster_id) => failed?,
                        () = changed => {}
                    }
                    self.replica.metadata().observer = None;
                }
                (Some(_), Some(leader)) if leader.node_id != self.node_id => {
                    self.leader.send_replace(LeaderLocation::Remote {
                        node_id: leader.node_id,
                        url: leader.url.as_str().into(),
                    });
                    changed.await;
                }
                _ => {
                    self.leader.send_if_modified(|leader| {
                        !matches!(std::mem::replace(leader, LeaderLocation::Unknown), LeaderLocation::Unknown)
                    });
                    changed.await;
                }
            }
        }
    }

    /// Returns only if one of the leader's tasks panicked.
    async fn lead(&self, cluster_id: &Arc<str>) -> anyhow::Result<()> {
        loop {
            let leadership = Leadership::begin(
                cluster_id.clone(),
                self.replica.clone(),
                self.raft.clone(),
                self.shards.clone(),
            );
            self.leader.send_replace(LeaderLocation::Local(leadership.clone()));
            leader::lead(&leadership, self.redis.watch()).await?;
        }
    }

    /// Passes the leadership on, and waits to learn who took it. Open requests are forwarded there, and Raft's
    /// messages stop arriving once the port is closed.
    pub(crate) async fn hand_over(&self) {
        let mut leaders = self.leader.subscribe();
        self.raft.hand_over().await;
        let status = self.raft.status();
        if status.leading.is_none() && status.nodes.len() > 1 {
            let known = leaders.wait_for(|leader| matches!(leader, LeaderLocation::Remote { .. }));
            drop(timeout(limits::SUCCESSOR_TIMEOUT, known).await);
        }
    }
}

async fn until_change(statuses: &mut watch::Receiver<Status>, from: &Status) {
    let differs = |to: &Status| {
        (to.cluster_id, &to.leader, to.term, to.leading)
            != (from.cluster_id, &from.leader, from.term, from.leading)
    };
    if statuses.wait_for(differs).await.is_err() {
        // Raft has stopped, and the node is about to.
        std::future::pending().await
    }
}
