//! One unbroken stretch of this node's leadership, and its reads and writes through Raft.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use rsc_consensus::{ChangeError, Node};
use rsc_core::{Command, FORMAT, Op, Outcome, Rejection, State};
use rsc_protocol::http::ErrorCode;
use rsc_protocol::{Incarnation, StreamName};
use rsc_shard::Shards;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::monitor::Monitor;
use super::monitor::sample::Sample;
use super::state::{LeaderState, StateHandle};
use crate::auth::AuthCommand;
use crate::error::{Error, Result};
use crate::limits;
use crate::metadata::Replica;
use crate::metadata::stored::{self, Entry};

/// Where requests go.
#[derive(Clone)]
pub(crate) enum LeaderLocation {
    Unknown,
    Local(Arc<Leadership>),
    Remote { node_id: u64, url: Arc<str> },
}

/// Once it has ended, it can read and change nothing.
pub(crate) struct Leadership {
    pub(crate) state: StateHandle,
    pub(crate) monitor: Monitor,
    pub(super) audits: Mutex<HashMap<Incarnation, Arc<tokio::sync::Mutex<CategoryAudit>>>>,
    /// What health says of each stream whose batches another program's Redis group gets.
    pub(super) foreign_readers: Mutex<BTreeMap<StreamName, String>>,
    pub(super) raft: Node,
    pub(super) shards: Shards,
    tried_upgrade: OnceCell<()>,
}

impl Leadership {
    pub(crate) fn begin(
        cluster_id: Arc<str>,
        replica: Arc<Replica<LeaderState>>,
        raft: Node,
        shards: Shards,
    ) -> Arc<Self> {
        let state = StateHandle::install(replica, cluster_id);
        let monitor = Monitor::new(state.clone(), shards.clone());
        Arc::new(Self {
            state,
            monitor,
            audits: Default::default(),
            foreign_readers: Default::default(),
            raft,
            shards,
            tried_upgrade: OnceCell::new(),
        })
    }

    /// After this, the state holds every change that was acknowledged before it.
    pub(crate) async fn confirm(&self, deadline: Instant) -> Result<()> {
        // Calls to Raft go on the heap, so that a held heartbeat does not keep the room for them.
        Ok(Box::pin(self.raft.confirm_leadership(deadline)).await?)
    }

    /// The same as far as clocks can be trusted. While Raft's leader lease holds, it needs no round trip.
    pub(crate) async fn confirm_by_lease(&self, deadline: Instant) -> Result<()> {
        if self.raft.has_leader_lease() { Ok(()) } else { self.confirm(deadline).await }
    }

    pub(crate) async fn read_linearizable<T>(
        &self,
        deadline: Instant,
        view: impl FnOnce(&State) -> Result<T, Rejection>,
    ) -> Result<T> {
        self.confirm(deadline).await?;
        self.state.read_stale(view)
    }

    /// A recent sample that has every change acknowledged before the call. Cancel-safe.
    pub(crate) async fn sample(&self, deadline: Instant) -> Result<Arc<Sample>> {
        self.confirm_by_lease(deadline).await?;
        self.monitor.sample(deadline).await
    }

    async fn propose<T: DeserializeOwned>(&self, entry: Entry, deadline: Instant) -> Result<T> {
        let mut format = self.state.with(|state, _| state.format())?;
        if format < entry.format() {
            Box::pin(self.ensure_format(entry.format(), deadline)).await?;
            format = self.state.with(|state, _| state.format())?;
        }
        let entry = entry.encode(format).map_err(Error::internal)?;
        let answer = Box::pin(self.raft.propose(entry, deadline)).await?;
        stored::decode_answer(&answer).map_err(Error::internal)
    }

    pub(super) async fn write(
        &self,
        op: Op,
        request_id: Option<String>,
        deadline: Instant,
    ) -> Result<Result<Outcome, Rejection>> {
        let command = Command { at_ms: jiff::Timestamp::now().as_millisecond(), request_id, op };
        self.propose(Entry::Metadata(command), deadline).await
    }

    pub(crate) async fn change_users(&self, command: AuthCommand, deadline: Instant) -> Result<bool> {
        self.propose(Entry::Auth(command), deadline).await
    }

    /// Switches the cluster to `format`, unless it has it already. It fails if any node cannot apply that format.
    pub(super) async fn ensure_format(&self, format: u32, deadline: Instant) -> Result<()> {
        if self.state.with(|state, _| state.format())? >= format {
            return Ok(());
        }
        let switch = Entry::switch_to(format).encode(format).map_err(Error::internal)?;
        self.raft.switch_format(format, switch, deadline).await.map_err(|error| match error {
            ChangeError::Refused(why) => Error::new(
                ErrorCode::UpgradeUnfinished,
                format!(
                    "this needs format {format} on every node, and {why}; start, upgrade or remove that node"
                ),
            ),
            ChangeError::Call(error) => error.into(),
        })
    }

    /// Waits for this leader's first attempt to switch. Otherwise a stream that is created in a new cluster's first
    /// moments would be stored in an old format, without the settings that only the latest one has.
    pub(super) async fn first_upgrade_attempt(&self) {
        let attempt =
            async || drop(self.ensure_format(FORMAT, Instant::now() + limits::MIN_REQUEST_TIMEOUT).await);
        self.tried_upgrade.get_or_init(attempt).await;
    }
}

/// What this leader has seen of one category. One audit at a time holds it.
pub(super) struct CategoryAudit {
    /// The last commit of each bucket.
    pub(super) heads: BTreeMap<u32, String>,
    pub(super) lost: BTreeSet<u32>,
    /// When the last audit that finished had begun.
    pub(super) began: Option<Instant>,
    pub(super) stored_at: Option<Instant>,
}
