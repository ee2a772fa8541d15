//! Asks the leader to audit the category. It remembers commits that no running process has seen.
//!
//! Appends need no coordinator, so a request that fails is given up after a moment, and not soon made again.

use std::sync::{Mutex, PoisonError};

use rsc_protocol::shard::Link;
use tokio::time::{Instant, timeout};

use crate::category::Category;
use crate::limits;

#[derive(Default)]
pub(crate) struct Audits {
    /// The newest connection that an audit began after, and when that audit ended.
    connection_id: tokio::sync::Mutex<Option<(Link, Instant)>>,
    /// A count of commits that the leader knows of.
    commits: tokio::sync::Mutex<u64>,
    failed_at: Mutex<Option<Instant>>,
}

impl Category {
    /// Has the buckets audited, unless they were since `connection_id` was opened, and says when that ended.
    pub(crate) async fn audit_since(&self, connection_id: Link) -> Instant {
        let mut audited = self.audits.connection_id.lock().await;
        if let Some((_, ended)) = audited.filter(|(newest, _)| newest.0 >= connection_id.0) {
            return ended;
        }
        self.audit().await;
        audited.insert((connection_id, Instant::now())).1
    }

    /// Makes sure that the leader has seen this process's commits. `count` rises with each of them.
    pub(crate) async fn audit_commits(&self, count: u64) {
        let mut known = self.audits.commits.lock().await;
        if *known < count && self.audit().await {
            *known = count;
        }
    }

    async fn audit(&self) -> bool {
        let failed_at = || self.audits.failed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if failed_at().is_some_and(|at| at.elapsed() < limits::AUDIT_PAUSE) {
            return false;
        }
        let admin = self.client.admin();
        let is_done =
            matches!(timeout(limits::AUDIT_WAIT, admin.audit_category(self.name.as_str())).await, Ok(Ok(_)));
        if !is_done {
            tracing::debug!(category = %self.name, "no coordinator audited the category in time");
            *failed_at() = Some(Instant::now());
        }
        is_done
    }
}
