//! A consumer's time in its group, and the processing timeout that ends it.
//!
//! Heartbeats come from Rust's threads, so they go on while the host hangs. A host that does not finish a handler or a callback in
//! time, or asks for no records, therefore leaves the group. It joins again once it asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rsc::ShardLease;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::worker::Workers;
use crate::connection::Connection;
use crate::error::{Kind, Result};
use crate::events::{Answer, Event, GrantChange};
use crate::limits::{CHECKS_PER_TIMEOUT, EXIT_GRACE, REJOIN_INTERVAL};
use crate::options::ConsumerOptions;

/// What outlasts a session.
pub(super) struct Shared {
    pub(super) connection: Connection,
    pub(super) options: ConsumerOptions,
    pub(super) workers: Arc<Workers>,
    pub(super) stop: CancellationToken,
    pub(super) abandoned: CancellationToken,
    /// It is between two sessions.
    pub(super) is_overdue: AtomicBool,
}

pub(super) struct Session {
    shared: Arc<Shared>,
    /// Nothing waits for the host any more.
    overdue: CancellationToken,
    ended: BoxFuture<'static, rsc::Result<()>>,
}

impl Session {
    pub(super) async fn join(shared: Arc<Shared>) -> Result<Self> {
        let overdue = shared.abandoned.child_token();
        let callback = |change| {
            let (shared, overdue) = (shared.clone(), overdue.clone());
            move |lease| announce(shared.clone(), overdue.clone(), change, lease)
        };
        let (for_losses, for_offers) = (shared.workers.clone(), shared.workers.clone());
        let ended = (shared.options.builder(&shared.connection.sdk))
            .shutdown_on(shared.stop.clone().run_until_cancelled_owned(overdue.clone().cancelled_owned()))
            .on_assigned(callback(GrantChange::Assigned))
            .on_revoked(callback(GrantChange::Revoked))
            .on_lost(callback(GrantChange::Lost))
            .on_data_loss(move |loss| for_losses.queue.announce(Event::DataLoss(loss)))
            .offer_to(move |offer| for_offers.queue.offer(offer))
            .await?;
        Ok(Self { shared, overdue, ended: ended.boxed() })
    }

    /// Runs this session and those that follow it, until a stop or a final error.
    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            let (shared, overdue) = (self.shared.clone(), self.overdue.clone());
            match self.end().await {
                Ok(()) | Err(rsc::Error::ShutdownTimedOut { .. })
                    if overdue.is_cancelled() && !shared.stop.is_cancelled() => {}
                result => return Ok(result?),
            }
            shared.is_overdue.store(true, Ordering::Relaxed);
            let Some(next) = shared.stop.run_until_cancelled(Self::join_again(&shared)).await else {
                return Ok(());
            };
            self = next?;
            shared.is_overdue.store(false, Ordering::Relaxed);
        }
    }

    async fn end(self) -> rsc::Result<()> {
        let Self { shared, overdue, mut ended } = self;
        let exiting = async {
            shared.connection.process.scope.consumers.stop.cancelled().await;
            sleep(EXIT_GRACE).await;
        };
        tokio::select! {
            result = &mut ended => return result,
            cause = watch(&shared) => warn(&shared, cause),
            () = overdue.cancelled() => {}
            () = exiting => {}
        }
        overdue.cancel();
        loop {
            // A worker may take more before its shard's reader hears of the shutdown.
            shared.workers.lose_grants_in_hand();
            if let Ok(result) = timeout(REJOIN_INTERVAL, &mut ended).await {
                return result;
            }
        }
    }

    async fn join_again(shared: &Arc<Shared>) -> Result<Self> {
        loop {
            if let Ok(Ok(())) = timeout(REJOIN_INTERVAL, shared.workers.queue.await_demand()).await {
                match Self::join(shared.clone()).await {
                    Err(error) if error.kind == Kind::Unavailable => sleep(REJOIN_INTERVAL).await,
                    joined => return joined,
                }
            }
        }
    }
}

/// Returns once the host is overdue. It counts checks, so a worker reads no clock, and a frozen process does not blame its host.
async fn watch(shared: &Shared) -> &'static str {
    loop {
        sleep(shared.options.processing_timeout() / CHECKS_PER_TIMEOUT).await;
        if shared.workers.check_hands() > CHECKS_PER_TIMEOUT {
            return "a record was neither acknowledged nor retried";
        }
        if shared.workers.queue.check_offers() > CHECKS_PER_TIMEOUT {
            return "the application asked for no records";
        }
    }
}

fn warn(shared: &Shared, cause: &str) {
    let (ConsumerOptions { stream, group, .. }, limit) =
        (&shared.options, shared.options.processing_timeout());
    tracing::error!(%stream, %group, "{cause} within the processing timeout of {limit:?}; leaving the group until the application asks for records again");
}

async fn announce(shared: Arc<Shared>, overdue: CancellationToken, change: GrantChange, lease: ShardLease) {
    let change =
        if change == GrantChange::Revoked && overdue.is_cancelled() { GrantChange::Lost } else { change };
    if !shared.options.events.contains(&change) {
        return;
    }
    let (answer, answered) = oneshot::channel();
    shared.workers.queue.announce(Event::Grant(change, lease, Answer(answer)));
    let answered = timeout(shared.options.processing_timeout(), answered);
    match overdue.run_until_cancelled(answered).await {
        // This is how a callback tells the SDK that it failed. It prints nothing.
        Some(Ok(Ok(false))) | None if change == GrantChange::Assigned => {
            std::panic::resume_unwind(Box::new(()))
        }
        Some(Err(_)) => {
            warn(&shared, "a callback did not end");
            overdue.cancel();
        }
        _ => {}
    }
}
