//! Switches the cluster to this release's format, as soon as every node can apply it and no sooner.

use rsc_consensus::ChangeError;
use rsc_core::FORMAT;
use rsc_protocol::http::ErrorCode;
use tokio::time::{Instant, sleep};

use super::Term;
use crate::bounds;
use crate::http::ApiError;
use crate::replica::Entry;

impl Term {
    /// Succeeds once commands of `format` may be written.
    pub(super) async fn reach_format(&self, format: u32, deadline: Instant) -> Result<(), ApiError> {
        if self.with(|state, _| state.format())? >= format {
            return Ok(());
        }
        let switch = Entry::SwitchToFormat2.encode().map_err(ApiError::internal)?;
        self.app.raft.switch_format(FORMAT, switch, deadline).await.map_err(|error| match error {
            ChangeError::Refused(why) => ApiError::new(
                ErrorCode::UpgradeUnfinished,
                format!(
                    "this needs format {format} on every node, and {why}; start, upgrade or remove that node"
                ),
            ),
            ChangeError::Call(error) => error.into(),
        })
    }

    pub(super) async fn switch_when_all_can(&self) -> ! {
        while self.reach_format(FORMAT, Instant::now() + bounds::PATIENCE).await.is_err() {
            sleep(bounds::FORMAT_LOOK).await;
        }
        std::future::pending().await
    }
}
