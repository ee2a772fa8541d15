//! The connections to one node.
//!
//! Redis answers a connection in order, so each kind of traffic has its own. There is a fixed number of
//! kinds, and each connection is opened on first use, by one caller for all.

use std::sync::{Arc, OnceLock};

use rsc_protocol::limits::FETCH_BYTES;

use super::bell::Bells;
use super::config::{Address, Dialer};
use super::flight::Flight;
use super::replicated::Flusher;
use super::socket::Socket;
use super::topology::Info;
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

/// A connection that is replaced once it has closed.
pub(super) struct Line {
    pub address: Address,
    pub dialer: Dialer,
    bells: Option<Arc<Bells>>,
    socket: Flight<Arc<Socket>>,
}

impl Line {
    pub(super) fn new(address: &Address, dialer: &Dialer) -> Self {
        Self { address: address.clone(), dialer: dialer.clone(), bells: None, socket: Flight::default() }
    }

    pub(super) async fn socket(&self) -> Result<Arc<Socket>, Error> {
        let open = || Socket::open(self.address.clone(), self.dialer.clone(), self.bells.clone());
        self.socket.join(|last, age| last.as_ref().map_or(age < limits::SETTLE, |s| s.is_open()), open).await
    }

    pub(super) fn close(&self) {
        if let Some(socket) = self.socket.last() {
            socket.close();
        }
    }
}

pub(super) struct Node {
    pub address: Address,
    lanes: [Line; 4],
    pub subscriber: Line,
    /// For writes that need 1, 2, … replicas, and lastly for those that wait for all.
    flushers: [OnceLock<Flusher>; limits::QUORUM_LANES + 1],
    online_replicas: Flight<u32>,
}

impl Node {
    pub(super) fn new(address: &Address, dialer: &Dialer, bells: &Arc<Bells>) -> Self {
        Self {
            address: address.clone(),
            lanes: std::array::from_fn(|lane| {
                let entry_bytes = (lane == Lane::Fetch as usize).then_some(FETCH_BYTES);
                Line::new(address, &Dialer { entry_bytes, ..dialer.clone() })
            }),
            subscriber: Line { bells: Some(bells.clone()), ..Line::new(address, dialer) },
            flushers: Default::default(),
            online_replicas: Flight::default(),
        }
    }

    pub(super) fn lane(&self, lane: Lane) -> &Line {
        &self.lanes[lane as usize]
    }

    /// The flusher for writes that need so many replicas, or all. A write that can have its replicas
    /// should not share a `WAIT` with one that cannot.
    pub(super) fn flusher(&self, replicas: Option<u32>) -> &Flusher {
        let index =
            replicas.map_or(limits::QUORUM_LANES, |n| (n as usize).clamp(1, limits::QUORUM_LANES) - 1);
        self.flushers[index].get_or_init(|| Flusher::start(Line::new(&self.address, &self.lanes[0].dialer)))
    }

    pub(super) async fn online_replicas(self: &Arc<Self>) -> Result<u32, Error> {
        let count = || {
            let node = self.clone();
            async move {
                let socket = node.lane(Lane::Control).socket().await?;
                Ok(Info(socket.query(redis::cmd("INFO").arg("replication")).await?).online_replicas())
            }
        };
        let stands = |last: &Result<u32, Error>, age| match last {
            Err(error) if error.is_retryable() => age < limits::SETTLE,
            _ => age < limits::REPLICA_COUNT_MAX_AGE,
        };
        self.online_replicas.join(stands, count).await
    }

    /// Closes every connection. A node that was demoted may lose data and be promoted again, which must
    /// not go unnoticed behind an unchanged link.
    pub(super) fn close(&self) {
        self.lanes.iter().chain([&self.subscriber]).for_each(Line::close);
        self.flushers.iter().filter_map(OnceLock::get).for_each(Flusher::close);
    }
}
