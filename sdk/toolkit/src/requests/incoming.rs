//! A request that a responder has received. It gets exactly one reply: the one given, or a failure when it is
//! dropped.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use tokio::time::Instant;

use crate::codec;
use crate::error::Result;
use crate::inbox::{Reply, Status};
use crate::limits;
use crate::log::Writer;
use crate::origin::Origin;

/// Where the reply goes.
pub(super) struct ReplyTo {
    /// Taken once the reply is queued.
    pub inbox: Option<Writer>,
    pub call: u64,
    pub deadline: Instant,
}

impl ReplyTo {
    async fn send(mut self, status: Status, body: &[u8]) -> Result<()> {
        let Some(inbox) = &self.inbox else { return Ok(()) };
        let written = inbox.submit(&Reply::pack(self.call, status, body)).await?;
        self.inbox = None;
        written.await.map(drop)
    }

    /// Fails the call without waiting. If the queue is full, the call times out.
    pub(super) fn refuse(&mut self, status: Status, cause: &str) {
        if let Some(inbox) = self.inbox.take() {
            _ = inbox.try_enqueue(&Reply::pack(self.call, status, shortened(cause)));
        }
    }

    /// Sends nothing, since nobody waits for it.
    pub(super) fn abandon(mut self) {
        self.inbox = None;
    }

    pub(super) async fn answer(mut self, answer: Result<Vec<u8>>) -> Result<()> {
        match answer {
            Ok(json) => self.send(Status::Answered, &json).await,
            Err(error) => {
                self.refuse(Status::Failed, &error.to_string());
                Err(error)
            }
        }
    }

    pub(super) async fn fail(self, cause: String) -> Result<()> {
        self.send(Status::Failed, shortened(&cause)).await
    }
}

fn shortened(cause: &str) -> &[u8] {
    &cause.as_bytes()[..cause.floor_char_boundary(limits::FAILURE_BYTES)]
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        self.refuse(Status::Failed, "it dropped the request without an answer");
    }
}

/// A request that waits for its answer. It dereferences to the request, and dropping it fails the call.
///
/// Answering consumes it, so there is no second answer:
///
/// ```compile_fail,E0382
/// async fn twice(request: rsc_toolkit::Incoming<u32, u32>) {
///     _ = request.respond(&1).await;
///     _ = request.respond(&2).await;
/// }
/// ```
///
/// ```no_run
/// async fn once(request: rsc_toolkit::Incoming<u32, u32>) {
///     _ = request.respond(&1).await;
/// }
/// ```
pub struct Incoming<Q, A> {
    pub(super) request: Q,
    pub(super) origin: Origin,
    pub(super) is_own: bool,
    pub(super) reply_to: ReplyTo,
    pub(super) answer: PhantomData<fn(A)>,
}

impl<Q, A> Incoming<Q, A> {
    /// Who asked.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Whether it was asked through this [`Toolkit`](crate::Toolkit).
    pub fn is_own(&self) -> bool {
        self.is_own
    }

    /// When the caller stops waiting.
    pub fn deadline(&self) -> Instant {
        self.reply_to.deadline
    }

    /// Answers, and waits until Redis has the reply. If cancelled, the caller gets that or a failure.
    pub fn respond(self, answer: &A) -> impl Future<Output = Result<()>> + use<Q, A>
    where
        A: Serialize,
    {
        self.reply_to.answer(codec::encode("reply", answer))
    }

    /// Fails the call with [`RequestError::Remote`](crate::RequestError::Remote).
    pub fn fail<C: Display>(self, cause: C) -> impl Future<Output = Result<()>> + use<Q, A, C> {
        self.reply_to.fail(format!("{cause:#}"))
    }
}

impl<Q, A> Deref for Incoming<Q, A> {
    type Target = Q;

    fn deref(&self) -> &Q {
        &self.request
    }
}

impl<Q: fmt::Debug, A> fmt::Debug for Incoming<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("request", &self.request)
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}
