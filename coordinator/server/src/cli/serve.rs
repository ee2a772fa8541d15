//! `rsc-coordinator serve`: gives one node the whole process, and runs it until a signal or a failure.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::config::Config;
use crate::limits;
use crate::server::Server;

pub(crate) fn serve(config: Config) -> Result<()> {
    logging::init(config.log.clone(), config.log_format).context("cannot set up logging")?;
    // Each held request is a socket, and the usual soft limit is 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    // At least two, so that one long computation does not make the node miss a Raft heartbeat.
    let threads =
        std::thread::available_parallelism().map_or(2, usize::from).clamp(2, limits::MAX_WORKER_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(run(config));
    // A request that is cut off writes its audit line as it is dropped.
    runtime.shutdown_timeout(limits::EXIT_TIMEOUT);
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
    Ok(socket.listen(limits::BACKLOG)?)
}

async fn run(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = listen(&config).await.with_context(|| format!("cannot listen on {}", config.listen))?;
    let mut server = Server::start(config, listener).await?;
    tokio::select! {
        biased;
        error = server.failed() => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    server.shutdown().await;
    Ok(())
}
