//! The state that a running node's tasks, routes and handle share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{Instant as _, SnapshotPolicy};
use rsc_raft_store::{Directory, IdentityFile, Machine, Peer, RaftId, Replica, Types, Vote};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::auth::Keys;
use crate::client::Client;
use crate::config::{Config, Program};
use crate::error::{CallError, StartError, Stopped};
use crate::limits::{OUT_OF_TOUCH, QUEUED_CALLS, REPLICATION_BACKOFF};
use crate::message::{Hello, Promises};
use crate::network::Network;
use crate::proposals::{self, Proposal};
use crate::status::{Metrics, Status, leading};
use crate::warnings::Warnings;

pub(crate) struct Engine {
    pub(crate) raft: openraft::Raft<Types, Replica>,
    pub(crate) raft_id: RaftId,
    pub(crate) url: String,
    /// The peers that the node was started with. Once it is in a cluster, the membership decides instead.
    pub(crate) peers: BTreeMap<u64, String>,
    pub(crate) join: bool,
    pub(crate) majority_may_bootstrap: Arc<AtomicBool>,
    pub(crate) program: Program,
    machine: Arc<dyn Machine>,
    pub(crate) started: Instant,
    pub(crate) client: Arc<Client>,
    pub(crate) runtime: Handle,
    pub(crate) status: watch::Sender<Status>,
    pub(crate) proposals: mpsc::Sender<Proposal>,
    /// Whether a peer is known to belong to a cluster while this node does not.
    pub(crate) knows_of_cluster: AtomicBool,
    /// Held while the membership is being changed.
    pub(crate) changing: tokio::sync::Mutex<()>,
    /// Held while a large request is in memory.
    pub(crate) large_request: tokio::sync::Mutex<()>,
    /// Cancelled when the node begins to stop.
    pub(crate) stop: CancellationToken,
    /// Cancelled when it has stopped.
    ended: CancellationToken,
    /// Why it stopped, if it was not asked to.
    failure: OnceLock<Stopped>,
    /// When a leader last called.
    last_leader_call: Mutex<Option<Instant>>,
    /// The vote of a leader that is [gone](crate::early_election), and has not called since. It is locked while
    /// this node acts on that, so that no call of that leader reaches Raft first.
    pub(crate) lost_leader: tokio::sync::Mutex<Option<Vote>>,
    /// Whether this node stands for no more elections.
    leaving: AtomicBool,
    identity: Mutex<IdentityFile>,
    /// The last term in which this node let another stand for election before its leader lease ran out.
    yielded_term: AtomicU64,
}

impl Engine {
    /// Opens the data directory and starts Raft on the current runtime.
    pub(crate) async fn open(
        config: Config,
        machine: Arc<dyn Machine>,
        proposals: mpsc::Sender<Proposal>,
        stop: CancellationToken,
        ended: CancellationToken,
    ) -> Result<(Arc<Self>, Promises), StartError> {
        let raft_config = Arc::new(raft_config(&config));
        let Config { node_id, data_dir, peers, mut http, .. } = config;
        // Loading the system's roots takes time and memory, and fails in an image that has none.
        if peers.values().all(|url| url.starts_with("http:")) {
            http = http.tls_certs_only([]);
        }
        let http = http.no_proxy().redirect(reqwest::redirect::Policy::none()).build();
        let http = http.map_err(|error| StartError::System(format!("no HTTP client: {error:?}")))?;

        let directory =
            Directory::open(&data_dir, node_id).map_err(|error| StartError::Storage(error.to_string()))?;
        let (identity, log, replica) = directory.into_parts(machine.clone());
        let unloadable =
            |error| StartError::Storage(format!("cannot load data directory {data_dir:?}: {error}"));
        let promises =
            Promises::read(&identity.get().bootstrap).map_err(|error| unloadable(error.to_string()))?;
        let (raft_id, cluster_id) = (identity.get().raft_id, identity.get().cluster_id);

        let client = Arc::new(Client {
            http,
            keys: Keys::new(&config.secrets),
            node_id,
            cluster_id: cluster_id.map(OnceLock::from).unwrap_or_default(),
            timings: config.timings,
            warnings: Warnings::default(),
        });
        let raft = openraft::Raft::new(raft_id, raft_config, Network(client.clone()), log, replica).await;
        let raft = raft.map_err(|error| unloadable(error.to_string()))?;
        let status = watch::Sender::new(Status::of(node_id, cluster_id, &raft.metrics().borrow_watched()));
        let engine = Self {
            raft,
            raft_id,
            url: config.url,
            peers,
            join: config.join,
            majority_may_bootstrap: config.majority_may_bootstrap,
            program: config.program,
            machine,
            started: Instant::now(),
            client,
            runtime: Handle::current(),
            status,
            proposals,
            knows_of_cluster: AtomicBool::new(false),
            changing: tokio::sync::Mutex::default(),
            large_request: tokio::sync::Mutex::default(),
            stop,
            ended,
            failure: OnceLock::new(),
            last_leader_call: Mutex::default(),
            lost_leader: tokio::sync::Mutex::default(),
            leaving: AtomicBool::new(false),
            identity: Mutex::new(identity),
            yielded_term: AtomicU64::new(0),
        };
        Ok((Arc::new(engine), promises))
    }

    /// Call it before Raft sees the call.
    pub(crate) async fn note_leader_call(&self) {
        let mut lost = self.lost_leader.lock().await;
        *lost = None;
        *self.last_leader_call.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    pub(crate) fn last_leader_call(&self) -> Option<Instant> {
        *self.last_leader_call.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn leader_called_within(&self, time: Duration) -> bool {
        self.last_leader_call().is_some_and(|at| at.elapsed() < time)
    }

    pub(crate) fn stand_no_more(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        self.raft.runtime_config().elect(false);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    pub(crate) fn fail(&self, why: String) {
        self.stop_with(Stopped::Failed(why));
    }

    pub(crate) fn stop_with(&self, why: Stopped) {
        self.failure.get_or_init(|| why);
        self.stop.cancel();
    }

    pub(crate) async fn stopped(&self) -> Stopped {
        self.ended.cancelled().await;
        match self.failure.get() {
            Some(why) => why.clone(),
            None if self.stop.is_cancelled() => Stopped::Shutdown,
            None => Stopped::Failed("the Raft node panicked".into()),
        }
    }

    pub(crate) fn node_id(&self) -> u64 {
        self.client.node_id
    }

    pub(crate) fn cluster_id(&self) -> Option<Uuid> {
        self.client.cluster_id.get().copied()
    }

    pub(crate) fn configured_peers(&self) -> impl Iterator<Item = Peer> {
        self.peers.iter().map(|(&node_id, url)| Peer { node_id, url: url.clone() })
    }

    pub(crate) fn hello(&self) -> Hello {
        Hello {
            node_id: self.node_id(),
            raft_id: self.raft_id,
            cluster_id: self.cluster_id(),
            peers: self.peers.clone(),
            join: self.join,
            program: self.program.clone(),
        }
    }

    /// Raft cannot publish metrics while `read` runs, which is why it cannot await.
    pub(crate) fn metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub(crate) fn has_leader_lease(&self) -> bool {
        self.quorum_answered_within(self.client.timings.leader_lease())
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.quorum_answered_within(self.client.timings.election_max)
    }

    fn quorum_answered_within(&self, time: Duration) -> bool {
        !self.stop.is_cancelled()
            && self.metrics(|metrics| {
                let is_alone = || metrics.membership_config.voter_ids().eq([self.raft_id]);
                leading(metrics).is_some_and(|term| term > self.yielded_term.load(Ordering::SeqCst))
                    && (metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < time) || is_alone())
            })
    }

    pub(crate) fn is_in_touch(&self) -> bool {
        self.has_leader_lease()
            || self.leader_called_within(OUT_OF_TOUCH)
            || self.metrics(|metrics| metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < OUT_OF_TOUCH))
    }

    pub(crate) fn give_up_leader_lease(&self) {
        self.yielded_term.fetch_max(self.metrics(|metrics| metrics.current_term), Ordering::SeqCst);
    }

    /// Reads or writes the identity file on a blocking thread. An error stops the node.
    pub(crate) async fn with_identity<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut IdentityFile) -> Result<T, Box<dyn std::error::Error>> + Send + 'static,
    ) -> Result<T, String> {
        let engine = self.clone();
        let done = self.runtime.spawn_blocking(move || {
            let result = work(&mut engine.identity.lock().unwrap_or_else(PoisonError::into_inner));
            result.map_err(|error| engine.fail(format!("cannot write the node's identity: {error}"))).ok()
        });
        done.await.ok().flatten().ok_or_else(|| "it has stopped".into())
    }

    /// On a blocking thread: the machine may be busy with a snapshot, and Raft's heartbeats must not wait for that.
    pub(crate) async fn format(&self) -> Result<u32, CallError> {
        let machine = self.machine.clone();
        self.runtime.spawn_blocking(move || machine.format()).await.map_err(|_| CallError::TimedOut)
    }

    /// Binds the directory to `cluster_id` permanently, unless it is bound to another.
    pub(crate) async fn bind_to_cluster(self: &Arc<Self>, cluster_id: Uuid) -> Result<(), String> {
        let own = match self.cluster_id() {
            Some(own) => own,
            None => {
                let stored = self.with_identity(move |file| match file.get().cluster_id {
                    Some(own) => Ok(own),
                    None => Ok(file.set_cluster_id(cluster_id).map(|()| cluster_id)?),
                });
                let own = stored.await?;
                *self.client.cluster_id.get_or_init(|| own)
            }
        };
        if own == cluster_id { Ok(()) } else { Err(format!("it belongs to another cluster, {own}")) }
    }

    pub(crate) async fn write_error(&self, error: RaftError<Types, ClientWriteError<Types>>) -> CallError {
        match error {
            RaftError::APIError(error) => proposals::refusal(error),
            RaftError::Fatal(_) => self.stopped().await.into(),
        }
    }
}

fn raft_config(config: &Config) -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: millis(config.timings.heartbeat),
        election_timeout_min: millis(config.timings.election_min),
        election_timeout_max: millis(config.timings.election_max),
        enable_pre_vote: Some(true),
        // A restarted leader would stand again without a pre-vote, and could depose its successor.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(config.compaction.snapshot_every),
        max_in_snapshot_log_to_keep: config.compaction.keep_entries,
        backoff: Some(REPLICATION_BACKOFF.into()),
        api_channel_size: Some(QUEUED_CALLS as u64),
        ..openraft::Config::default()
    }
}
