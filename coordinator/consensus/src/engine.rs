//! What a running node consists of, and its life from start to stop.
//!
//! Raft, its timers and its calls to peers run on a runtime of their own, so that the caller's load does not
//! queue in front of a heartbeat. The node has stopped only once that runtime, and with it the store, is gone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, Fatal, RaftError};
use openraft::{Instant as _, RaftMetrics, SnapshotPolicy};
use rsc_raft_store::{Directory, IdentityFile, Machine, Peer, RaftId, Replica, Types};
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::auth::Keys;
use crate::client::Client;
use crate::config::{Config, OUT_OF_TOUCH, QUEUED_CALLS, REPLICATION_BACKOFF, SHUTDOWN_TIMEOUT};
use crate::error::{CallError, StartError, Stopped};
use crate::founding::{self, Promises};
use crate::message::Hello;
use crate::network::Network;
use crate::proposals::{self, Proposal};
use crate::status::{Status, leading};
use crate::survey::Program;
use crate::warnings::Warnings;
use crate::{seats, standing};

pub(crate) type Metrics = RaftMetrics<Types>;

pub(crate) struct Engine {
    pub(crate) raft: openraft::Raft<Types, Replica>,
    pub(crate) raft_id: RaftId,
    pub(crate) url: String,
    /// The peers that the node was started with. Once it is in a cluster, the membership decides instead.
    pub(crate) peers: BTreeMap<u64, String>,
    pub(crate) join: bool,
    pub(crate) majority_may_found: Arc<AtomicBool>,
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
    /// Cancelled when it has.
    ended: CancellationToken,
    /// Why it stopped, if it was not asked to.
    failure: OnceLock<Stopped>,
    /// When a leader last called.
    called: Mutex<Option<Instant>>,
    identity: Mutex<IdentityFile>,
    /// The last term in which this node let another stand for election before its lease ran out.
    yielded_term: AtomicU64,
}

impl Engine {
    /// Starts the node on threads of its own. It runs until it fails or `stop` is cancelled.
    pub(crate) async fn start(
        mut config: Config,
        machine: Arc<dyn Machine>,
        stop: CancellationToken,
    ) -> Result<Arc<Self>, StartError> {
        config.normalise().map_err(StartError::Config)?;
        let (sender, started) = oneshot::channel();
        let life = move || {
            let ended = CancellationToken::new();
            let (proposals, queue) = mpsc::channel(QUEUED_CALLS);
            let has_ended = ended.clone().drop_guard();
            let runtime =
                runtime::Builder::new_current_thread().thread_name("raft-work").enable_all().build();
            let runtime = runtime.map_err(|error| StartError::System(error.to_string()));
            let opened = runtime.and_then(|runtime| {
                Ok((runtime.block_on(Self::open(config, machine, proposals, stop, ended))?, runtime))
            });
            match opened {
                Ok(((engine, promises), runtime)) => {
                    drop(sender.send(Ok(engine.clone())));
                    runtime.block_on(engine.run(promises, queue));
                }
                Err(error) => drop(sender.send(Err(error))),
            }
            drop(has_ended);
        };
        let thread = std::thread::Builder::new().name("raft".into());
        thread.spawn(life).map_err(|error| StartError::System(error.to_string()))?;
        started.await.map_err(|_| StartError::System("it panicked".into()))?
    }

    async fn open(
        config: Config,
        machine: Arc<dyn Machine>,
        proposals: mpsc::Sender<Proposal>,
        stop: CancellationToken,
        ended: CancellationToken,
    ) -> Result<(Arc<Self>, Promises), StartError> {
        let raft_config = Arc::new(raft_config(&config));
        let Config {
            node_id,
            url,
            data_dir,
            peers,
            join,
            majority_may_found,
            program,
            secrets,
            mut http,
            timings,
            ..
        } = config;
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
            Promises::read(&identity.get().founding).map_err(|error| unloadable(error.to_string()))?;
        let (raft_id, cluster_id) = (identity.get().raft_id, identity.get().cluster_id);

        let client = Arc::new(Client {
            http,
            keys: Keys::new(&secrets),
            node_id,
            cluster_id: cluster_id.map(OnceLock::from).unwrap_or_default(),
            timings,
            warnings: Warnings::default(),
        });
        let raft = openraft::Raft::new(raft_id, raft_config, Network(client.clone()), log, replica).await;
        let raft = raft.map_err(|error| unloadable(error.to_string()))?;
        let status = watch::Sender::new(Status::of(node_id, cluster_id, &raft.metrics().borrow_watched()));
        let engine = Self {
            raft,
            raft_id,
            url,
            peers,
            join,
            majority_may_found,
            program,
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
            called: Mutex::default(),
            identity: Mutex::new(identity),
            yielded_term: AtomicU64::new(0),
        };
        Ok((Arc::new(engine), promises))
    }

    async fn run(self: &Arc<Self>, promises: Promises, queue: mpsc::Receiver<Proposal>) {
        let duties = async {
            founding::run(self, promises).await;
            self.lead_if_alone().await;
            tokio::join!(seats::admit(self), seats::promote(self))
        };
        tokio::select! {
            () = self.stop.cancelled() => {}
            fatal = self.publish_status() => self.fail(format!("Raft has stopped: {fatal}")),
            () = standing::until_removed(self) => self.end(Stopped::Removed),
            () = proposals::serve(&self.raft, queue) => {}
            _ = duties => {}
        }
        self.status.send_modify(|status| (status.leader, status.leading) = (None, None));
        // Whatever is left ends with the runtime.
        drop(timeout(SHUTDOWN_TIMEOUT, self.raft.shutdown()).await);
    }

    /// A sole voter has no other leader to wait for.
    async fn lead_if_alone(&self) {
        let alone = self.raft.with_raft_state({
            let me = self.raft_id;
            move |state| {
                state.server_state.is_follower() && state.membership_state.effective().voter_ids().eq([me])
            }
        });
        if alone.await == Ok(true) {
            drop(self.raft.trigger().elect(false).await);
        }
    }

    /// Keeps the status current until Raft stops, and returns why it did.
    async fn publish_status(&self) -> Fatal<Types> {
        let mut metrics = self.raft.metrics();
        loop {
            let (new, running) = {
                let metrics = metrics.borrow_watched();
                (Status::of(self.node_id(), self.cluster_id(), &metrics), metrics.running_state.clone())
            };
            if let Err(fatal) = running {
                return fatal;
            }
            self.status.send_if_modified(|status| {
                if let Some(leader) = new.leader.as_ref().filter(|_| new.leader != status.leader) {
                    tracing::info!(term = new.term, "node {} is the leader", leader.node_id);
                }
                std::mem::replace(status, new) != *status
            });
            if metrics.changed().await.is_err() {
                return Fatal::Panicked;
            }
        }
    }

    pub(crate) fn note_called(&self) {
        *self.called.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    pub(crate) fn was_called_within(&self, time: Duration) -> bool {
        self.called.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| at.elapsed() < time)
    }

    fn fail(&self, why: String) {
        self.end(Stopped::Failed(why));
    }

    fn end(&self, why: Stopped) {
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

    pub(crate) fn has_lease(&self) -> bool {
        let lease = self.client.timings.lease();
        !self.stop.is_cancelled()
            && self.metrics(|metrics| {
                let is_alone = || metrics.membership_config.voter_ids().eq([self.raft_id]);
                leading(metrics).is_some_and(|term| term > self.yielded_term.load(Ordering::SeqCst))
                    && (metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < lease) || is_alone())
            })
    }

    pub(crate) fn is_in_touch(&self) -> bool {
        self.has_lease()
            || self.was_called_within(OUT_OF_TOUCH)
            || self.metrics(|metrics| metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < OUT_OF_TOUCH))
    }

    pub(crate) fn give_up_lease(&self) {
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

    /// Binds the directory to `cluster_id` for good, unless it is bound to another.
    pub(crate) async fn enter(self: &Arc<Self>, cluster_id: Uuid) -> Result<(), String> {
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
