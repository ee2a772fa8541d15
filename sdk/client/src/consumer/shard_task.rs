//! The task for one grant: `on_assigned`, the work, and then exactly one of `on_revoked` and `on_lost`.
//!
//! However it ends, even by a panic, it tells its member. So no shard stays owned with nobody reading it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use futures_util::FutureExt;
use rsc_logic::consumer::{GrantEnd, GrantId};
use rsc_protocol::MemberId;
use rsc_protocol::shard::Grant;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::options::Callback;
use super::shard_reader::ShardReader;
use super::shared::Shared;
use crate::limits::ON_LOST_TIMEOUT;
use crate::message::ShardLease;

/// What a consumer does with its shards: read them, or only announce them to the application.
pub(super) trait ConsumeMode: Send + Sync + 'static {
    /// Whether it reads through the shards' guards.
    const GUARDED: bool;

    /// Works until the grant is released or lost.
    fn consume(&self, task: &ShardTask) -> impl Future<Output = GrantEnd> + Send;
}

/// A member's handle to a shard task.
#[derive(Clone, Default)]
pub(super) struct TaskHandle {
    pub(super) revoked: CancellationToken,
    pub(super) lost: CancellationToken,
    /// Set once reading starts. Heartbeats report its progress.
    pub(super) shard: Arc<OnceLock<Weak<ShardReader>>>,
}

/// What a shard task tells its member.
pub(super) enum TaskEvent {
    Finished(GrantId),
    LoadChanged,
    Ended(GrantId),
}

pub(super) struct ShardTask {
    pub(super) shared: Arc<Shared>,
    pub(super) grant: Grant,
    pub(super) lease: ShardLease,
    pub(super) handle: TaskHandle,
    id: GrantId,
    member: mpsc::UnboundedSender<TaskEvent>,
}

impl ShardTask {
    pub(super) fn new(
        shared: Arc<Shared>,
        member: MemberId,
        id: GrantId,
        grant: Grant,
        reporter: mpsc::UnboundedSender<TaskEvent>,
    ) -> Self {
        let (key, generation) = (grant.shard.key.clone(), grant.generation);
        let (shard, fencing_token, group_incarnation) = (id.slice.shard, id.epoch, grant.group_incarnation);
        let lease = ShardLease {
            member,
            shard,
            keys: id.slice.keys,
            key,
            generation,
            fencing_token,
            group_incarnation,
        };
        shared.metrics.shards.increment(1);
        Self { shared, grant, lease, handle: TaskHandle::default(), id, member: reporter }
    }

    pub(super) async fn run<M: ConsumeMode>(self, mode: Arc<M>) {
        let (callbacks, ShardLease { member, key, fencing_token, .. }) =
            (&self.shared.callbacks, &self.lease);
        tracing::debug!(?member, shard = %key, %fencing_token, "assigned");
        let work = async {
            if self.call_unless_lost(&callbacks.assigned).await {
                mode.consume(&self).await
            } else {
                GrantEnd::Lost
            }
        };
        match AssertUnwindSafe(work).catch_unwind().await.unwrap_or(GrantEnd::Lost) {
            GrantEnd::Released => {
                tracing::debug!(?member, shard = %key, %fencing_token, "revoked");
                self.call_unless_lost(&callbacks.revoked).await;
            }
            GrantEnd::Lost => {
                self.shared.metrics.shards_lost.increment(1);
                if let Some(suppressed) = self.shared.warnings.lost_shard.admit(Instant::now()) {
                    rsc_redis::warning!(group = %self.shared.group, ?member, shard = %key, suppressed, "lost a shard");
                }
                let _ = timeout(ON_LOST_TIMEOUT, self.call(&callbacks.lost)).await;
            }
        }
    }

    async fn call(&self, callback: &Option<Callback>) {
        if let Some(callback) = callback {
            callback(self.lease.clone()).await;
        }
    }

    /// The callback is always started, so that the application's calls come in pairs.
    async fn call_unless_lost(&self, callback: &Option<Callback>) -> bool {
        tokio::select! {
            biased;
            () = self.call(callback) => true,
            () = self.handle.lost.cancelled() => false,
        }
    }

    pub(super) fn report_load(&self) {
        let _ = self.member.send(TaskEvent::LoadChanged);
    }

    pub(super) fn report_finished(&self) {
        let _ = self.member.send(TaskEvent::Finished(self.id));
    }
}

impl Drop for ShardTask {
    fn drop(&mut self) {
        self.shared.metrics.shards.decrement(1);
        let _ = self.member.send(TaskEvent::Ended(self.id));
    }
}
