//! What a consumer tells its host, apart from records.

use rsc::{DataLoss, ShardLease};
use tokio::sync::oneshot;

/// How a grant has changed. Each stands for a callback of [`rsc::ConsumerBuilder`], which says when it comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantChange {
    /// The grant begins.
    Assigned,
    /// It is handed over.
    Revoked,
    /// It has ended without a handover. The host cancels the handlers of [`Consumer::lost_workers`](crate::Consumer::lost_workers)
    /// first.
    Lost,
}

/// Something for the host to act on.
#[derive(Debug)]
pub enum Event {
    /// A grant has changed, and waits for the answer.
    Grant(GrantChange, ShardLease, Answer),
    /// Redis lost records. That is also logged.
    DataLoss(DataLoss),
}

/// Lets a grant go on, once the application's callback has ended. Dropping it counts as a success.
#[derive(Debug)]
pub struct Answer(pub(crate) oneshot::Sender<bool>);

impl Answer {
    /// Whether the grant still waits for it. A handover that does not has become a loss.
    pub fn is_awaited(&self) -> bool {
        !self.0.is_closed()
    }

    /// After a failed callback for [`GrantChange::Assigned`], the grant is lost and the shard is granted anew.
    pub fn send(self, succeeded: bool) {
        let _ = self.0.send(succeeded);
    }
}
