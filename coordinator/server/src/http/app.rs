//! The state that the HTTP layer shares between requests.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::audit::AuditLog;
use super::forwarding::Forwarder;
use super::metrics::RequestMetrics;
use crate::limits;
use crate::service::Coordinator;

pub(crate) struct App {
    pub(super) coordinator: Arc<Coordinator>,
    pub(super) forwarder: Forwarder,
    pub(super) audit: Arc<AuditLog>,
    pub(super) metrics: RequestMetrics,
    /// When the last successful sync of the users with the leader began.
    pub(super) users_synced_at: tokio::sync::Mutex<Option<Instant>>,
    pub(super) disconnect_reports: Semaphore,
    pub(super) pending_disconnect_reports: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new(coordinator: Arc<Coordinator>, forwarder: Forwarder) -> Arc<Self> {
        let (audit, metrics, users_synced_at) = Default::default();
        let disconnect_reports = Semaphore::new(limits::DISCONNECT_REPORTS);
        let pending_disconnect_reports = Arc::new(Semaphore::new(limits::PENDING_DISCONNECT_REPORTS));
        Arc::new(Self {
            coordinator,
            forwarder,
            audit,
            metrics,
            users_synced_at,
            disconnect_reports,
            pending_disconnect_reports,
        })
    }
}
