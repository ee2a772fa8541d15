//! Takes a call to the leader, here or elsewhere, and keeps it through an election.
//!
//! Version 1 clients know one URL and cannot handle a 503, so a call is tried again for as long as its client
//! waits. A try may be cut off at any point, and so may run twice.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rsc_protocol::http::ErrorCode;
use tokio::time::{Instant, sleep, sleep_until};

use super::call::Call;
use super::hop::NOT_LEADER;
use super::reply::{ApiError, Outcome, Reply};
use crate::bounds;
use crate::leader::{Seat, Term};

/// One try of a call on the node that leads.
pub(super) struct Turn {
    pub(super) term: Arc<Term>,
    /// The latest that the answer, also an error, can be made and still reach the client.
    pub(super) deadline: Instant,
    /// Until when the call may wait for news.
    pub(super) hold_until: Instant,
}

impl Call {
    /// Runs `work` if this node leads, and otherwise has the leader run the same route.
    pub(super) async fn at_leader<F>(&self, work: impl Fn(Turn) -> F) -> Outcome
    where
        F: Future<Output = Outcome>,
    {
        self.held_at_leader(Duration::ZERO, work).await
    }

    /// The same for work that keeps up to `bytes` while it waits for Redis. They count for the caller, so one
    /// user's requests take turns when they are many.
    pub(super) async fn at_leader_using<F>(&self, bytes: usize, work: impl Fn(Turn) -> F) -> Outcome
    where
        F: Future<Output = Outcome>,
    {
        self.at_leader(async |turn| {
            let _reserved = self.reserve(bytes, turn.deadline).await?;
            Box::pin(work(turn)).await
        })
        .await
    }

    /// The same for a call that may be held. What is left of `hold` moves with it to a new leader.
    pub(super) async fn held_at_leader<F>(&self, hold: Duration, work: impl Fn(Turn) -> F) -> Outcome
    where
        F: Future<Output = Outcome>,
    {
        let app = &self.app;
        let mut hold_until = self.arrived + self.hop.as_ref().map_or(hold, |hop| hop.hold);
        let deadline = match self.hop {
            Some(_) => self.deadline,
            None => self.deadline.max(hold_until + bounds::PATIENCE_AFTER_HOLD),
        };
        let mut seats = app.seat.subscribe();
        let mut pause = bounds::FIRST_RETRY;
        loop {
            let seat = seats.borrow_and_update().clone();
            let now = Instant::now();
            let once = async {
                match seat {
                    Seat::Here(term) => {
                        work(Turn { term, deadline: deadline - bounds::MARGIN, hold_until }).await
                    }
                    Seat::There { url, .. } if self.hop.is_none() => {
                        // On the heap, so that the calls that the leader holds do not pay for the room.
                        let budget = deadline - bounds::MARGIN - now;
                        Box::pin(app.hops.send(&url, self, budget, hold_until - now)).await
                    }
                    _ => Err(ApiError::no_quorum()),
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = once => outcome,
                // A frozen leader never closes the connection, so its successor is the only sign.
                _ = seats.changed() => continue,
                () = app.closing.cancelled(), if hold_until > now => {
                    hold_until = now;
                    continue;
                }
                () = sleep_until(deadline) => return Err(ApiError::no_quorum()),
            };
            match outcome {
                Err(error) if error.code == ErrorCode::QuorumUnavailable => {}
                outcome => return outcome,
            }
            if self.hop.is_some() {
                return Ok(Reply { status: NOT_LEADER, body: Bytes::new(), retry: false });
            }
            // With its port closed, this node would hear of no new leader.
            if app.closing.is_cancelled() && pause == bounds::LAST_RETRY {
                return Err(ApiError::new(
                    ErrorCode::CoordinatorTerminating,
                    "this node is shutting down; use another",
                ));
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Err(ApiError::no_quorum()),
                _ = seats.changed() => pause = bounds::FIRST_RETRY,
                () = sleep(pause) => pause = (pause * 2).min(bounds::LAST_RETRY),
            }
        }
    }
}
