//! One running node, inside the caller's Tokio runtime.
//!
//! It leaves signals, logging and the process's limits to its caller, and shares no state with other nodes in the
//! same process. It starts without its peers and without Redis.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow};
use rsc_consensus::{Compaction, Node, Secret};
use rsc_redis::{CredentialsProvider, Options, Redis};
use rsc_shard::Shards;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::config::Config;
use crate::http::{App, Forwarder};
use crate::leader::LeaderLocation;
use crate::metadata::Replica;
use crate::net::{ConnectionLimits, Listener, PeerTls, TlsIdentity, memory_limit};
use crate::service::{self, Coordinator};
use crate::{http, limits};

/// A running node. Dropping it aborts its tasks, but does not wait for the data directory to be free.
pub(crate) struct Server {
    coordinator: Arc<Coordinator>,
    tasks: JoinSet<Result<()>>,
    listener: JoinSet<()>,
}

impl Server {
    /// Opens the data directory and serves on `listener`. `config.listen` is not used.
    pub(crate) async fn start(config: Config, listener: TcpListener) -> Result<Self> {
        let identity = config.tls.clone().map(TlsIdentity::load).transpose().context("cannot set up TLS")?;
        let open_files =
            rlimit::Resource::NOFILE.get_soft().context("cannot read the limit on open files")?;
        let memory = memory_limit().map(|limit| limit.saturating_sub(config.request_memory as u64));
        let quotas = ConnectionLimits::new(
            config.max_connections,
            config.max_connections_per_address,
            open_files,
            memory,
        );
        let address = listener.local_addr()?;
        let mut raft = raft_config(&config, address);
        let majority_may_bootstrap = Arc::new(AtomicBool::new(false));
        raft.majority_may_bootstrap = majority_may_bootstrap.clone();
        let tls =
            PeerTls::load(config.tls_ca.as_deref(), config.is_tls_only()).context("invalid --tls-ca")?;
        raft.http = tls.client();
        let (shards, replica) = (Shards::new(redis_client(&config)?), Arc::new(Replica::default()));
        let forwarder =
            Forwarder::new(&config.cluster_secrets, &tls).context("cannot make an HTTP client")?;
        let raft = Node::start(raft, replica.clone()).await?;
        let coordinator = Arc::new(Coordinator::new(&config, raft, replica, shards));
        let app = App::new(coordinator.clone(), forwarder);

        let (mut tasks, prober) = (JoinSet::new(), coordinator.clone());
        tasks.spawn(coordinator.clone().follow_leader());
        tasks.spawn(http::set_up_admin(app.clone(), config.admin_password, config.reset_admin_password));
        tasks.spawn(async move {
            prober.redis.run(prober.shards.redis()).await;
            Ok(())
        });
        if !config.join {
            tasks.spawn(service::bootstrap::check_redis(coordinator.clone(), majority_may_bootstrap));
        } else if coordinator.raft.status().cluster_id.is_none() {
            tracing::info!(
                "waiting for `rscctl cluster add-node` or `replace-node`, unless the leader knows this address"
            );
        }

        if let Some(identity) = &identity {
            tasks.spawn(identity.clone().follow_files());
        }
        let port = Listener { routes: http::router(&app), identity, closing: coordinator.closing.clone() };

        let listener = JoinSet::from_iter([port.serve(listener, quotas)]);
        tracing::info!(node = coordinator.node_id, %address, max_connections = quotas.total, version = env!("CARGO_PKG_VERSION"), "listening");

        Ok(Self { coordinator, tasks, listener })
    }

    /// Returns once any part of the node has stopped by itself. The caller must then end the rest, as half a node
    /// could keep the leadership and do nothing with it. Cancel-safe.
    pub(crate) async fn failed(&mut self) -> anyhow::Error {
        loop {
            tokio::select! {
                biased;
                stopped = self.coordinator.raft.stopped() => return stopped.into(),
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error,
                    Err(panic) => return anyhow!("a task of the node failed: {panic}"),
                },
            }
        }
    }

    /// Hands the leadership over, answers the open requests, and then [stops](Self::stop).
    pub(crate) async fn shutdown(mut self) {
        tracing::info!("shutting down");
        self.coordinator.hand_over().await;
        self.coordinator.closing.cancel();
        if timeout(limits::DRAIN_TIMEOUT, self.listener.join_next()).await.is_err() {
            tracing::warn!("some connections were still open at the end of the drain");
        }
        self.stop().await;
    }

    /// Stops at once, which to peers and clients looks like a crash. The port and the data directory are then free.
    pub(crate) async fn stop(mut self) {
        self.listener.shutdown().await;
        self.tasks.shutdown().await;
        self.coordinator.raft.shutdown().await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.coordinator.closing.cancel();
        self.coordinator.leader.send_replace(LeaderLocation::Unknown);
    }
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

pub(crate) fn redis_client(config: &Config) -> Result<Redis> {
    let mut options = Options::default();
    options.timeout = limits::REDIS_TIMEOUT;
    options.ca_file = config.redis_ca.clone();
    options.credentials = config.redis_password_file.as_ref().map(CredentialsProvider::password_file);
    Redis::lazy_with(&config.redis.join(","), options).context("invalid --redis")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_nodes_share_a_thread_and_a_stopped_one_frees_its_port_and_directory() {
        let redis = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let redis = format!("redis://{}", redis.local_addr().unwrap());
        let start = async |dir: &tempfile::TempDir, address: &str| {
            let listener = TcpListener::bind(address).await.unwrap();
            let address = listener.local_addr().unwrap().to_string();
            let config = Config::new(dir.path().into(), vec![redis.clone()], "secret".into());
            (Server::start(config, listener).await.unwrap(), address)
        };
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let cluster_id = async |address: &str| loop {
            let url = format!("http://{address}{}/monitoring/overview", rsc_protocol::http::PREFIX);
            let reply = client.get(url).basic_auth("admin", Some("secret")).send().await.unwrap();
            if reply.status() != 503 {
                assert_eq!(reply.status(), 200);
                break reply.headers()[rsc_protocol::http::CLUSTER_ID_HEADER].clone();
            }
        };
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (first, address) = start(&dirs[0], "127.0.0.1:0").await;
        let (second, other_address) = start(&dirs[1], "127.0.0.1:0").await;
        let id = cluster_id(&address).await;
        assert_ne!(id, cluster_id(&other_address).await);

        first.stop().await;
        second.shutdown().await;
        let (again, _) = start(&dirs[0], &address).await;
        assert_eq!(id, cluster_id(&address).await);
        again.shutdown().await;
    }
}
