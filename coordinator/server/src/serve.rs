//! A node's life, from its settings to its exit.
//!
//! It starts without its peers and without Redis. It ends cleanly on a signal, or with an error as soon as
//! any part of it has stopped: half a node would keep its seat and do nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rsc_consensus::{Compaction, Node, Secret};
use rsc_shard::connection::CredentialsProvider;
use rsc_shard::{Options, Redis, Shards};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::access::Hasher;
use crate::app::App;
use crate::budget::Memory;
use crate::config::Config;
use crate::http::{self, Gate, Hops};
use crate::leader::{self, Seat};
use crate::port::{self, Identity, Limits, Port, Trust};
use crate::replica::Replica;
use crate::{bounds, logs};

pub(crate) fn serve(config: Config) -> Result<()> {
    logs::init(config.log.clone(), config.log_format).context("cannot set up logging")?;
    // Each held request is a socket, and the usual soft limit is 1,024.
    let open_files =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let memory = port::memory_limit().map(|limit| limit.saturating_sub(config.request_memory as u64));
    let limits = Limits::new(config.max_connections, config.max_connections_per_address, open_files, memory);
    // At least two, so that one long computation does not make the node miss a Raft heartbeat.
    let threads =
        std::thread::available_parallelism().map_or(2, usize::from).clamp(2, bounds::MOST_WORKER_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(live(config, limits));
    // A request that is cut off writes its audit line as it is dropped.
    runtime.shutdown_timeout(bounds::LAST_LINES);
    result
}

async fn listen(config: &Config) -> Result<TcpListener> {
    let mut found = Vec::from_iter(tokio::net::lookup_host(&config.listen).await?);
    found.sort_by_key(SocketAddr::is_ipv6);
    let address = *found.first().context("the name has no address")?;
    ensure!(
        address.ip().to_canonical().is_loopback() || config.tls.is_some() || config.allow_plaintext,
        "without TLS, passwords and tokens would cross the network in the clear; set --tls-cert and --tls-key, or \
         --allow-plaintext if you trust the network"
    );
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(bounds::BACKLOG)?)
}

pub(crate) fn raft_config(config: &Config, address: SocketAddr) -> rsc_consensus::Config {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let url = match address.ip().is_unspecified() {
        true => format!("{scheme}://{}:{}", gethostname::gethostname().display(), address.port()),
        false => format!("{scheme}://{address}"),
    };
    let mut raft = rsc_consensus::Config::new(config.node_id, url, &config.data_dir);
    raft.peers = config.peers.iter().map(|(&id, url)| (id, url.origin().ascii_serialization())).collect();
    raft.join = config.join;
    raft.timings = config.timings;
    raft.program.formats = 1..=rsc_core::FORMAT;
    raft.secrets = config.cluster_secrets.iter().map(|secret| Secret::new(secret.as_str())).collect();
    if let Some(every) = config.snapshot_every.map(|every| u64::from(every.get())) {
        raft.compaction = Compaction { snapshot_every: every, keep_entries: every / 5 };
    }
    raft
}

pub(crate) fn redis(config: &Config) -> Result<Redis> {
    let mut options = Options::default();
    options.timeout = bounds::REDIS_TIMEOUT;
    options.ca_file = config.redis_ca.clone();
    options.credentials = config.redis_password_file.as_ref().map(CredentialsProvider::password_file);
    Redis::lazy_with(&config.redis.join(","), options).context("invalid --redis")
}

async fn start(config: &Config, mut raft: rsc_consensus::Config) -> Result<Arc<App>> {
    let trust = Trust::load(config.tls_ca.as_deref(), config.tls.is_some() && !config.allow_plaintext)
        .context("invalid --tls-ca")?;
    raft.http = trust.client();
    let redis = redis(config)?;
    let replica = Arc::new(Replica::default());
    Ok(Arc::new(App {
        node_id: config.node_id,
        cluster_id: Default::default(),
        hops: Hops::new(&config.cluster_secrets, &trust).context("cannot make an HTTP client")?,
        raft: Node::start(raft, replica.clone()).await?,
        replica,
        seat: watch::Sender::new(Seat::Vacant),
        shards: Shards::new(redis),
        redis: Default::default(),
        hasher: Hasher::new(),
        gate: Gate::new(config.token_life, config.change_rate),
        audit: Default::default(),
        requests: Default::default(),
        memory: Memory::new(config.request_memory),
        closing: Default::default(),
    }))
}

fn spawn_tasks(app: &Arc<App>, config: Config) -> JoinSet<Result<()>> {
    let mut tasks = JoinSet::new();
    tasks.spawn(leader::follow(app.clone()));
    tasks.spawn(http::internal::set_up_admin(
        app.clone(),
        config.admin_password,
        config.reset_admin_password,
    ));
    let app = app.clone();
    tasks.spawn(async move {
        app.redis.run(app.shards.redis()).await;
        Ok(())
    });
    tasks
}

async fn live(config: Config, limits: Limits) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let identity = config.tls.clone().map(Identity::load).transpose().context("cannot set up TLS")?;
    let listener = listen(&config).await.with_context(|| format!("cannot listen on {}", config.listen))?;
    let address = listener.local_addr()?;
    let mut raft = raft_config(&config, address);
    let majority_may_found = Arc::new(AtomicBool::new(false));
    raft.majority_may_found = majority_may_found.clone();
    let app = start(&config, raft).await?;
    let join = config.join;
    let mut tasks = spawn_tasks(&app, config);
    if !join {
        tasks.spawn(crate::first_start::look(app.clone(), majority_may_found));
    } else if app.raft.status().cluster_id.is_none() {
        tracing::info!(
            "waiting for `rscctl cluster add-node` or `replace-node`, unless the leader knows this address"
        );
    }

    if let Some(identity) = &identity {
        tasks.spawn(identity.clone().follow_files());
    }
    let port = Port { routes: http::router(&app), identity, closing: app.closing.clone() };
    let server = tokio::spawn(port.serve(listener, limits));
    tracing::info!(node = app.node_id, %address, max_connections = limits.total, version = env!("CARGO_PKG_VERSION"), "listening");

    loop {
        tokio::select! {
            biased;
            stopped = app.raft.stopped() => bail!(stopped),
            Some(ended) = tasks.join_next() => ended.map_err(|panic| anyhow!("a task of the node failed: {panic}"))??,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }

    tracing::info!("shutting down");
    hand_over(&app).await;
    app.closing.cancel();
    if timeout(bounds::DRAIN, server).await.is_err() {
        tracing::warn!("some connections were still open at the end of the drain");
    }
    tasks.shutdown().await;
    app.raft.shutdown().await;
    Ok(())
}

/// Peers use the same port, so the successor must be known before it closes: open requests go there.
async fn hand_over(app: &App) {
    let mut seats = app.seat.subscribe();
    app.raft.hand_over().await;
    let status = app.raft.status();
    if status.leading.is_none() && status.nodes.len() > 1 {
        let known = seats.wait_for(|seat| matches!(seat, Seat::There { .. }));
        drop(timeout(bounds::SUCCESSOR_WAIT, known).await);
    }
}
