//! Switches the cluster to this release's format, as soon as every node can apply it and no sooner.

use rsc_consensus::ChangeError;
use rsc_core::FORMAT;
use rsc_protocol::http::ErrorCode;
use tokio::time::{Instant, sleep};

use super::Term;
use crate::bounds;
use crate::http::ApiError;
use crate::stored::Entry;

impl Term {
    /// Succeeds once commands of `format` may be written.
    pub(super) async fn reach_format(&self, format: u32, deadline: Instant) -> Result<(), ApiError> {
        if self.with(|state, _| state.format())? >= format {
            return Ok(());
        }
        let switch = Entry::switch_to(format).encode(format).map_err(ApiError::internal)?;
        self.app.raft.switch_format(format, switch, deadline).await.map_err(|error| match error {
            ChangeError::Refused(why) => ApiError::new(
                ErrorCode::UpgradeUnfinished,
                format!(
                    "this needs format {format} on every node, and {why}; start, upgrade or remove that node"
                ),
            ),
            ChangeError::Call(error) => error.into(),
        })
    }

    /// Waits for this leader's first attempt to switch. Otherwise a stream that is created in a new cluster's first
    /// moments would be stored in an old format, without the settings that only the latest one has.
    pub(super) async fn first_switch_attempt(&self) {
        let attempt = async || drop(self.reach_format(FORMAT, Instant::now() + bounds::LEAST_PATIENCE).await);
        self.tried_switch.get_or_init(attempt).await;
    }

    pub(super) async fn switch_when_all_can(&self) -> ! {
        self.first_switch_attempt().await;
        while self.reach_format(FORMAT, Instant::now() + bounds::PATIENCE).await.is_err() {
            sleep(bounds::FORMAT_LOOK).await;
        }
        std::future::pending().await
    }
}
