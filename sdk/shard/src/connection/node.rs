//! The connections to one node.
//!
//! Redis answers a connection in order, so each kind of traffic has its own. There is a fixed number of
//! kinds, and each connection is opened on first use.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rsc_protocol::limits::FETCH_BYTES;
use tokio::time::Instant;

use super::bell::Bells;
use super::config::{Address, Dialer};
use super::flight::Flight;
use super::flusher::Flusher;
use super::info::{Info, numeric_part};
use super::line::Line;
use super::replicas::{Replicas, Replication};
use super::witness::Witness;
use crate::{Error, limits};

/// A kind of traffic. A call never queues behind one in another lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Small requests with small replies.
    Control,
    /// Requests with large replies.
    Read,
    /// Large requests.
    Write,
    /// Reads of a shard by its owner, and nothing else. In the reply to an `XREAD` each entry is packed into
    /// one string, or is a null if it begins past [`FETCH_BYTES`].
    Fetch,
}

pub(super) struct Node {
    pub address: Address,
    lanes: [Line; 4],
    pub subscriber: Line,
    /// By the number of replicas that their writes require, from 0.
    flushers: [OnceLock<Flusher>; limits::QUORUM_LANES + 1],
    pub replicas: Arc<Replicas>,
    look: Flight<()>,
    /// For the time that the node is a replica.
    pub witness: Witness,
}

impl Node {
    pub(super) fn new(address: &Address, dialer: &Dialer, bells: &Arc<Bells>) -> Self {
        Self {
            address: address.clone(),
            lanes: std::array::from_fn(|lane| {
                let entry_bytes = (lane == Lane::Fetch as usize).then_some(FETCH_BYTES);
                Line::new(address, &Dialer { entry_bytes, ..dialer.clone() })
            }),
            subscriber: Line::subscriber(address, dialer, bells),
            flushers: Default::default(),
            replicas: Arc::default(),
            look: Flight::default(),
            witness: Witness::new(address, &Dialer { accepts_replica: true, ..dialer.clone() }),
        }
    }

    pub(super) fn lane(&self, lane: Lane) -> &Line {
        &self.lanes[lane as usize]
    }

    /// The flusher for writes that require so many replicas. A write that can have its replicas should not
    /// share a `WAIT` with one that cannot.
    pub(super) fn flusher(&self, required: u32) -> &Flusher {
        let start = || Flusher::start(Line::new(&self.address, &self.lanes[0].dialer), self.replicas.clone());
        self.flushers[limits::QUORUM_LANES.min(required as usize)].get_or_init(start)
    }

    /// Updates [`Self::replicas`], whether or not the future is polled.
    pub(super) fn look_at_replicas(self: &Arc<Self>) -> impl Future<Output = Result<(), Error>> + use<> {
        let node = self.clone();
        let look = async move {
            let info = info(node.lane(Lane::Control), "replication").await?;
            node.observe(&info).await.map(drop)
        };
        let look = async { look.await.map_err(Error::before_sending) };
        self.look.join(|_, age| age < limits::SETTLE, || look)
    }

    /// Updates [`Self::replicas`] from a reply to `INFO`.
    pub(super) async fn observe(&self, reply: &Info) -> Result<Replication, Error> {
        let replication = Replication::of(reply);
        // A replica that has left leaves a backlog behind. So do a promotion and a backup by `SYNC`, but only
        // replicas call `PSYNC`.
        let is_unsure = !self.replicas.summary().has_had_replica && replication.count(|_| true) == 0;
        if is_unsure && reply.number("repl_backlog_active") == 1 {
            let stats = info(self.lane(Lane::Control), "commandstats").await?;
            let syncs = numeric_part(stats.get("cmdstat_psync").unwrap_or_default(), "calls");
            if syncs > replication.replicas.len() as u64 {
                self.replicas.has_had_one();
            }
        }
        self.replicas.observe(&replication, None, Instant::now());
        Ok(replication)
    }

    pub(super) async fn ask_as_witness(&self, patience: Duration) -> Option<Replication> {
        Some(Replication::of(&self.witness.ask(patience, info(&self.witness.line, "replication")).await?))
    }

    /// Closes every connection. A node that was demoted may lose data and be promoted again, which must
    /// not go unnoticed behind an unchanged link.
    pub(super) fn close(&self) {
        self.lanes.iter().chain([&self.subscriber]).for_each(Line::close);
        self.flushers.iter().filter_map(OnceLock::get).for_each(Flusher::close);
    }
}

async fn info(line: &Line, section: &str) -> Result<Info, Error> {
    line.query_if_allowed(redis::cmd("INFO").arg(section)).await.map(Info)
}
