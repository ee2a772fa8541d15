//! The connections to one node.
//!
//! Redis answers each connection in order, so a large request would delay small ones behind it. Each kind of traffic
//! therefore has its own connection, which is opened on first use.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rsc_protocol::limits::FETCH_BYTES;
use tokio::time::Instant;

use crate::channels::Channels;
use crate::config::{Address, Dialer};
use crate::error::Error;
use crate::info::{Info, numeric_subfield};
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::probe::Probe;
use crate::replicas::{Replicas, Replication};
use crate::singleflight::SingleFlight;
use crate::wait_batcher::WaitBatcher;

/// Which of a node's connections a request uses. It never queues behind a request of another kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConnectionKind {
    /// Small requests with small replies.
    Control,
    /// Requests with large replies.
    Read,
    /// Large requests.
    Write,
    /// Only for reads of stream entries. In the reply, each entry is one string of raw RESP, or a null if it begins
    /// past [`FETCH_BYTES`].
    Fetch,
}

pub(crate) struct Node {
    pub address: Address,
    by_kind: [LazyConnection; 4],
    pub subscriber: LazyConnection,
    /// Indexed by the number of replicas that their writes require.
    wait_batchers: [OnceLock<WaitBatcher>; limits::WAIT_CONNECTIONS + 1],
    pub replicas: Arc<Replicas>,
    replica_refresh: SingleFlight<()>,
    /// Used while the node is a replica, to ask whether it has been promoted.
    pub probe: Probe,
}

impl Node {
    pub(crate) fn new(address: &Address, dialer: &Dialer, channels: &Arc<Channels>) -> Self {
        Self {
            address: address.clone(),
            by_kind: std::array::from_fn(|kind| {
                let entry_bytes = (kind == ConnectionKind::Fetch as usize).then_some(FETCH_BYTES);
                LazyConnection::new(address, &Dialer { entry_bytes, ..dialer.clone() })
            }),
            subscriber: LazyConnection::subscriber(address, dialer, channels),
            wait_batchers: Default::default(),
            replicas: Arc::default(),
            replica_refresh: SingleFlight::default(),
            probe: Probe::new(address, &Dialer { accepts_replica: true, ..dialer.clone() }),
        }
    }

    pub(crate) fn connection(&self, kind: ConnectionKind) -> &LazyConnection {
        &self.by_kind[kind as usize]
    }

    /// The batcher for writes that require this many replicas. They are kept apart so that a write with enough
    /// replicas is not held up by the `WAIT` of one that needs more.
    pub(crate) fn wait_batcher(&self, required: u32) -> &WaitBatcher {
        let start = || {
            WaitBatcher::start(
                LazyConnection::new(&self.address, &self.by_kind[0].dialer),
                self.replicas.clone(),
            )
        };
        self.wait_batchers[limits::WAIT_CONNECTIONS.min(required as usize)].get_or_init(start)
    }

    /// Updates [`Self::replicas`], whether or not the future is polled.
    pub(crate) fn refresh_replicas(self: &Arc<Self>) -> impl Future<Output = Result<(), Error>> + use<> {
        let node = self.clone();
        let refresh = async move {
            let info = info(node.connection(ConnectionKind::Control), "replication").await?;
            node.observe(&info).await.map(drop)
        };
        let refresh = async { refresh.await.map_err(Error::before_sending) };
        self.replica_refresh.join(|_, age| age < limits::DEBOUNCE, || refresh)
    }

    /// Updates [`Self::replicas`] from a reply to `INFO`.
    pub(crate) async fn observe(&self, reply: &Info) -> Result<Replication, Error> {
        let replication = Replication::of(reply);
        // A replication backlog suggests that a replica was here before we looked. A promotion or a backup by `SYNC`
        // leaves one too, but only replicas call `PSYNC`.
        let is_unsure = !self.replicas.summary().has_had_replica && replication.count(|_| true) == 0;
        if is_unsure && reply.number("repl_backlog_active") == 1 {
            let stats = info(self.connection(ConnectionKind::Control), "commandstats").await?;
            let syncs = numeric_subfield(stats.get("cmdstat_psync").unwrap_or_default(), "calls");
            if syncs > replication.replicas.len() as u64 {
                self.replicas.note_earlier_replica();
            }
        }
        self.replicas.observe(&replication, None, Instant::now());
        Ok(replication)
    }

    pub(crate) async fn probe_replication(&self, timeout: Duration) -> Option<Replication> {
        Some(Replication::of(&self.probe.query(timeout, info(&self.probe.connection, "replication")).await?))
    }

    /// Closes every connection. A demoted node may lose data and be promoted again, and callers detect that only by a
    /// change of connection.
    pub(crate) fn close(&self) {
        self.by_kind.iter().chain([&self.subscriber]).for_each(LazyConnection::close);
        self.wait_batchers.iter().filter_map(OnceLock::get).for_each(WaitBatcher::close);
    }
}

async fn info(connection: &LazyConnection, section: &str) -> Result<Info, Error> {
    connection.query_if_allowed(redis::cmd("INFO").arg(section)).await.map(Info)
}
