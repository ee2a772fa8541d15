//! Views that need what only the leader knows.

use std::time::Duration;

use rsc_core::{Leader, Rejection, State};
use tokio::time::Instant;

use super::{Desk, Term};
use crate::http::ApiError;

impl Term {
    /// A linearizable read, with the leader's memory and its clock.
    pub(crate) async fn consult<T>(
        &self,
        deadline: Instant,
        view: impl FnOnce(&State, &Leader, Duration) -> Result<T, Rejection>,
    ) -> Result<T, ApiError> {
        self.confirm(deadline).await?;
        Ok(self.with(|state, desk| view(state, &desk.leader, desk.now()))??)
    }

    /// A read that may be stale, for a caller whose next step Redis checks.
    pub(crate) fn glance<T>(&self, view: impl FnOnce(&State) -> Result<T, Rejection>) -> Result<T, ApiError> {
        Ok(self.with(|state, _| view(state))??)
    }

    /// The same with the leader's memory, for monitoring.
    pub(crate) fn peek<T>(
        &self,
        view: impl FnOnce(&State, &Desk) -> Result<T, Rejection>,
    ) -> Result<T, ApiError> {
        Ok(self.with(|state, desk| view(state, desk))??)
    }
}
