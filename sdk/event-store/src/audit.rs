//! Asks the leader to audit the category. The leader remembers commits that no running process has seen, so it can
//! detect a loss that they cannot.
//!
//! Appends must not depend on a coordinator, so a request is given up after a short time, and after a failure none is
//! made for a while.

use std::sync::Mutex;

use rsc::{Admin, StreamName};
use rsc_protocol::shard::ConnectionId;
use rsc_redis::sync::lock;
use tokio::time::{Instant, timeout};

use crate::limits;

pub(crate) struct Auditor {
    admin: Admin,
    name: StreamName,
    /// The newest connection that was open when an audit began, and when that audit ended.
    last_audit: tokio::sync::Mutex<Option<(ConnectionId, Instant)>>,
    /// A count of commits that the leader knows of.
    commits: tokio::sync::Mutex<u64>,
    failed_at: Mutex<Option<Instant>>,
}

impl Auditor {
    pub(crate) fn new(admin: Admin, name: StreamName) -> Self {
        Self {
            admin,
            name,
            last_audit: Default::default(),
            commits: Default::default(),
            failed_at: Mutex::default(),
        }
    }

    /// Requests an audit, unless one has run since the connection was opened. Returns when that audit ended.
    pub(crate) async fn audit_since(&self, connection_id: ConnectionId) -> Instant {
        let mut audited = self.last_audit.lock().await;
        if let Some((_, ended)) = audited.filter(|(newest, _)| newest.0 >= connection_id.0) {
            return ended;
        }
        self.audit().await;
        audited.insert((connection_id, Instant::now())).1
    }

    /// Makes sure that the leader has seen this process's commits. `count` rises with each of them.
    pub(crate) async fn audit_commits(&self, count: impl Fn() -> u64) {
        run_unless_covered(&self.commits, count, self.audit()).await;
    }

    async fn audit(&self) -> bool {
        let failed_at = || lock(&self.failed_at);
        if failed_at().is_some_and(|at| at.elapsed() < limits::AUDIT_PAUSE) {
            return false;
        }
        let is_done = matches!(
            timeout(limits::AUDIT_WAIT, self.admin.audit_category(self.name.as_str())).await,
            Ok(Ok(_))
        );
        if !is_done {
            tracing::debug!(category = %self.name, "no coordinator audited the category in time");
            *failed_at() = Some(Instant::now());
        }
        is_done
    }
}

/// Runs `audit` unless one has succeeded that began at the present `count` or later. `audited` is the count at which the
/// last one began, so the callers that queue behind one audit share the next.
async fn run_unless_covered(
    audited: &tokio::sync::Mutex<u64>,
    count: impl Fn() -> u64,
    audit: impl Future<Output = bool>,
) {
    let wanted = count();
    let mut audited = audited.lock().await;
    let covered = count();
    if *audited < wanted && audit.await {
        *audited = covered;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    #[tokio::test]
    async fn flushes_that_come_during_an_audit_share_the_next_one_that_succeeds() {
        for (succeeds, expected) in [(true, vec![1, 4]), (false, vec![1, 4, 4, 4])] {
            let (audited, commits, began_at) = (Default::default(), Cell::new(0), RefCell::new(Vec::new()));
            let commit_and_flush = async |_| {
                commits.set(commits.get() + 1);
                let audit = async {
                    began_at.borrow_mut().push(commits.get());
                    tokio::task::yield_now().await;
                    succeeds
                };
                run_unless_covered(&audited, || commits.get(), audit).await;
            };
            futures_util::future::join_all((0..4).map(commit_and_flush)).await;
            assert_eq!(began_at.into_inner(), expected);
        }
    }
}
