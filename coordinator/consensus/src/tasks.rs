//! Starts a node's thread, and runs its background tasks until it stops.
//!
//! Raft, its timers and its calls to peers run on a runtime of their own, so that the caller's load cannot delay
//! a heartbeat. The node has stopped only once that runtime is gone, and with it the lock on the data directory.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use rsc_raft_store::{Machine, Types};
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::engine::Engine;
use crate::error::{StartError, Stopped};
use crate::limits::{QUEUED_CALLS, SHUTDOWN_TIMEOUT};
use crate::message::Promises;
use crate::proposals::{self, Proposal};
use crate::status::Status;
use crate::{bootstrap, early_election, learners, removal_check};

/// Starts the node on threads of its own. It runs until it fails or `stop` is cancelled.
pub(crate) async fn start(
    mut config: Config,
    machine: Arc<dyn Machine>,
    stop: CancellationToken,
) -> Result<Arc<Engine>, StartError> {
    config.normalise().map_err(StartError::Config)?;
    let (sender, started) = oneshot::channel();
    let main = move || {
        let ended = CancellationToken::new();
        let (proposals, queue) = mpsc::channel(QUEUED_CALLS);
        let has_ended = ended.clone().drop_guard();
        let runtime = runtime::Builder::new_current_thread().thread_name("raft-work").enable_all().build();
        let runtime = runtime.map_err(|error| StartError::System(error.to_string()));
        let opened = runtime.and_then(|runtime| {
            Ok((runtime.block_on(Engine::open(config, machine, proposals, stop, ended))?, runtime))
        });
        match opened {
            Ok(((engine, promises), runtime)) => {
                drop(sender.send(Ok(engine.clone())));
                runtime.block_on(run(&engine, promises, queue));
            }
            Err(error) => drop(sender.send(Err(error))),
        }
        drop(has_ended);
    };
    let thread = std::thread::Builder::new().name("raft".into());
    thread.spawn(main).map_err(|error| StartError::System(error.to_string()))?;
    started.await.map_err(|_| StartError::System("it panicked".into()))?
}

async fn run(engine: &Arc<Engine>, promises: Promises, queue: mpsc::Receiver<Proposal>) {
    let cluster_tasks = async {
        bootstrap::run(engine, promises).await;
        lead_if_alone(engine).await;
        tokio::join!(
            learners::admit(engine),
            learners::promote(engine),
            early_election::watch_leaders(engine)
        )
    };
    tokio::select! {
        () = engine.stop.cancelled() => {}
        fatal = publish_status(engine) => engine.fail(format!("Raft has stopped: {fatal}")),
        () = removal_check::until_removed(engine) => engine.stop_with(Stopped::Removed),
        () = proposals::serve(&engine.raft, queue) => {}
        _ = cluster_tasks => {}
    }
    engine.status.send_modify(|status| (status.leader, status.leading) = (None, None));
    // Whatever is left ends with the runtime.
    drop(timeout(SHUTDOWN_TIMEOUT, engine.raft.shutdown()).await);
}

/// A sole voter has no other leader to wait for.
async fn lead_if_alone(engine: &Engine) {
    let alone = engine.raft.with_raft_state({
        let me = engine.raft_id;
        move |state| {
            state.server_state.is_follower() && state.membership_state.effective().voter_ids().eq([me])
        }
    });
    if alone.await == Ok(true) {
        drop(engine.raft.trigger().elect(false).await);
    }
}

/// Keeps the status current until Raft stops, and returns why it did.
async fn publish_status(engine: &Engine) -> Fatal<Types> {
    let mut metrics = engine.raft.metrics();
    loop {
        let (new, running) = {
            let metrics = metrics.borrow_watched();
            (Status::of(engine.node_id(), engine.cluster_id(), &metrics), metrics.running_state.clone())
        };
        if let Err(fatal) = running {
            return fatal;
        }
        engine.status.send_if_modified(|status| {
            if let Some(leader) = new.leader.as_ref().filter(|_| new.leader != status.leader) {
                tracing::info!(term = new.term, "node {} is the leader", leader.node_id);
            }
            // A commit alone wakes no watcher, each of which would cost a switch of threads.
            status.commit_index = new.commit_index;
            std::mem::replace(status, new) != *status
        });
        if metrics.changed().await.is_err() {
            return Fatal::Panicked;
        }
    }
}
