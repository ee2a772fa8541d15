//! The life of one grant: `on_assigned`, the work, and then exactly one of `on_revoked` and `on_lost`.
//!
//! However that ends, by a panic too, the member hears of it. So a shard is never owned with nobody reading.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use rsc_logic::consumer::{End, GrantId};
use rsc_protocol::MemberId;
use rsc_protocol::shard::Grant;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::ShardLease;
use super::bounds::ON_LOST_TIMEOUT;
use super::builder::Callback;
use super::run::Run;
use super::shard::Shard;

/// What a consumer does with a grant.
pub(super) trait Form: Send + Sync + 'static {
    /// Whether it reads through the shards' guards.
    const GUARDED: bool;

    /// Works until the grant is released or lost.
    fn hold(&self, tenure: &Tenure) -> impl Future<Output = End> + Send;
}

/// What a member tells a grant's task.
#[derive(Clone, Default)]
pub(super) struct Signals {
    pub(super) revoked: CancellationToken,
    pub(super) lost: CancellationToken,
    /// The other way: where the member sees how far the grant has read.
    pub(super) shard: Arc<OnceLock<Weak<Shard>>>,
}

/// What a grant's task tells its member.
pub(super) enum News {
    Finished(GrantId),
    Ended(GrantId),
}

pub(super) struct Tenure {
    pub(super) run: Arc<Run>,
    pub(super) grant: Grant,
    pub(super) lease: Arc<ShardLease>,
    pub(super) signals: Signals,
    id: GrantId,
    member: mpsc::UnboundedSender<News>,
}

impl Tenure {
    pub(super) fn new(
        run: Arc<Run>,
        member: MemberId,
        id: GrantId,
        grant: Grant,
        reporter: mpsc::UnboundedSender<News>,
    ) -> Self {
        let (key, generation) = (grant.shard.key.clone(), grant.generation);
        let (shard, fencing_token, group_incarnation) = (id.shard, id.epoch, grant.group_incarnation);
        let lease = Arc::new(ShardLease { member, shard, key, generation, fencing_token, group_incarnation });
        run.metrics.shards.increment(1);
        Self { run, grant, lease, signals: Signals::default(), id, member: reporter }
    }

    pub(super) async fn serve<F: Form>(self, form: Arc<F>) {
        let (callbacks, ShardLease { member, key, fencing_token, .. }) = (&self.run.callbacks, &*self.lease);
        tracing::debug!(?member, shard = %key, %fencing_token, "assigned");
        let work = async {
            if self.call_unless_lost(&callbacks.assigned).await { form.hold(&self).await } else { End::Lost }
        };
        match AssertUnwindSafe(work).catch_unwind().await.unwrap_or(End::Lost) {
            End::Released => {
                tracing::debug!(?member, shard = %key, %fencing_token, "revoked");
                self.call_unless_lost(&callbacks.revoked).await;
            }
            End::Lost => {
                self.run.metrics.shards_lost.increment(1);
                if let Some(suppressed) = self.run.grant_warnings.admit() {
                    rsc_shard::warning!(group = %self.run.group, ?member, shard = %key, suppressed, "lost a shard");
                }
                let _ = timeout(ON_LOST_TIMEOUT, self.call(&callbacks.lost)).await;
            }
        }
    }

    async fn call(&self, callback: &Option<Callback>) {
        if let Some(callback) = callback {
            callback(ShardLease::clone(&self.lease)).await;
        }
    }

    /// The callback is always started, so that the application's calls come in pairs.
    async fn call_unless_lost(&self, callback: &Option<Callback>) -> bool {
        tokio::select! {
            biased;
            () = self.call(callback) => true,
            () = self.signals.lost.cancelled() => false,
        }
    }

    pub(super) fn report_finished(&self) {
        let _ = self.member.send(News::Finished(self.id));
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.run.metrics.shards.decrement(1);
        let _ = self.member.send(News::Ended(self.id));
    }
}
