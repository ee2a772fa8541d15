//! What all requests and tasks of a node share.

use std::sync::{Arc, OnceLock};

use rsc_consensus::Node;
use rsc_shard::Shards;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::Hasher;
use crate::budget::Memory;
use crate::http::{Audit, Gate, Hops};
use crate::leader::Seat;
use crate::monitor::Requests;
use crate::probe::RedisProbe;
use crate::replica::Replica;

pub(crate) struct App {
    pub(crate) node_id: u64,
    /// Set before the first leader is seated.
    pub(crate) cluster_id: OnceLock<Arc<str>>,
    pub(crate) raft: Node,
    pub(crate) replica: Arc<Replica>,
    /// Changes only with the leader or its term, as every held request waits on it.
    pub(crate) seat: watch::Sender<Seat>,
    pub(crate) shards: Shards,
    pub(crate) redis: RedisProbe,
    pub(crate) hasher: Hasher,
    pub(crate) gate: Gate,
    pub(crate) audit: Audit,
    pub(crate) hops: Hops,
    pub(crate) requests: Requests,
    pub(crate) memory: Memory,
    /// Cancelled when the node closes its port. Held requests are then answered.
    pub(crate) closing: CancellationToken,
}

impl App {
    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(|id| &**id)
    }

    pub(crate) fn leader_id(&self) -> Option<u64> {
        match &*self.seat.borrow() {
            Seat::Vacant => None,
            Seat::Here(_) => Some(self.node_id),
            Seat::There { node_id, .. } => Some(*node_id),
        }
    }
}
