//! What the SDK and each baseline implement, so that one workload can run on any of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::load::{Load, Sink};

pub(crate) const GROUP: &str = "bench";

/// Running consumers. Dropping this stops them.
pub(crate) struct Consuming {
    /// When they could first read.
    pub(crate) since: Instant,
    pub(super) tasks: JoinSet<Result<()>>,
    pub(super) stop: CancellationToken,
}

impl Consuming {
    /// Waits for `work`, unless a consumer fails first.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            Some(ended) = self.tasks.join_next() => ended?.and_then(|()| bail!("a consumer ended early")),
        }
    }

    /// Stops them once they have acknowledged what they handled.
    pub(crate) async fn finish(self) -> Result<()> {
        self.stop.cancel();
        all_of(self.tasks).await
    }
}

pub(crate) async fn all_of(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// Empty streams with one consumer group, on one side of a comparison.
pub(crate) trait Side {
    /// Returns once every record is stored.
    async fn produce(&self, load: &Load) -> Result<()>;
    async fn consume(&self, sink: Arc<impl Sink>) -> Result<Consuming>;
    /// The records that the server holds.
    async fn stored(&self) -> Result<usize>;
    /// The processor time that the server has used so far.
    async fn server_cpu(&self) -> Result<Duration>;
}
