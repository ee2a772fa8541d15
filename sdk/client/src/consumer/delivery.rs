//! A message that the application acknowledges by hand.
//!
//! Each delivery is settled exactly once: by an acknowledgement, by a retry, or as a failure when it is dropped.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rsc_logic::consumer::AckHandle;

use super::shard_reader::ShardReader;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::traces::Span;

/// A [`Message`] that waits to be acknowledged. If it is dropped instead, it comes again after a pause.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    message: Message,
    /// `None` once it is settled.
    acker: Option<Acker>,
    span: Option<Span>,
}

/// Where the result of a delivery goes.
pub(crate) enum Acker {
    Shard(Arc<ShardReader>, AckHandle),
    Test(Box<dyn FnOnce(Result<(), String>) + Send + Sync>),
}

impl Delivery {
    pub(crate) fn new(message: Message, acker: Acker) -> Self {
        let span = match &acker {
            Acker::Shard(shard, _) => shard
                .shared
                .connections
                .tracer
                .as_ref()
                .map(|tracer| tracer.process(&shard.shared.group, &message)),
            Acker::Test(_) => None,
        };
        Self { message, acker: Some(acker), span }
    }

    /// The context of this delivery's span, under which to run its work. It is empty if the client has no tracer provider.
    #[cfg(feature = "opentelemetry")]
    pub fn trace_context(&self) -> opentelemetry::Context {
        self.span.as_ref().map(Span::context).unwrap_or_default()
    }

    /// Acknowledges the record. That is committed in the background, with others, and with what it has [emitted](Message::emit).
    pub fn ack(mut self) {
        match self.acker.take() {
            Some(Acker::Shard(shard, handle)) => {
                let outputs = shard.take_outputs(self.message.emitted.take());
                shard.with_reader(|reader, now| reader.ack_with(now, handle, outputs));
            }
            Some(Acker::Test(report)) => report(Ok(())),
            None => {}
        }
    }

    /// Gives the record up. It becomes a dead letter in the background, and only then does its key go on.
    pub fn dead_letter(self, reason: impl fmt::Display) {
        self.message.dead_letter(reason);
        self.ack();
    }

    /// Says that the record failed. Unlike a drop, this gives the error to status and to a dead letter.
    pub fn retry(mut self, error: impl fmt::Display) {
        let error = format!("{error:#}");
        self.fail(&error, &error);
    }

    /// Has the record come again after `delay`, which is no failure. See [`Message::retry_after`].
    pub fn retry_after(self, delay: Duration) {
        self.message.retry_after(delay);
        self.ack();
    }

    /// Acknowledges the record at once. The future waits until Redis has the commit, for which every
    /// earlier record of the shard must be acknowledged too, and fails with [`Error::NotCommitted`] if
    /// the shard is lost first. Dropping it takes nothing back.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + 'static {
        let not_committed = Error::NotCommitted { shard: self.shard(), id: self.id() };
        let awaited = match &self.acker {
            Some(Acker::Shard(shard, handle)) => Some((shard.clone(), handle.index())),
            _ => None,
        };
        self.ack();
        async move {
            match awaited {
                Some((shard, index)) if !shard.is_committed(index).await => Err(not_committed),
                _ => Ok(()),
            }
        }
    }

    fn fail(&mut self, error: &str, logged: &str) {
        match self.acker.take() {
            Some(Acker::Shard(shard, handle)) => {
                drop(shard.take_outputs(self.message.emitted.take()));
                shard.report_failure(self.id(), handle.attempt(), logged);
                if let Some(span) = self.span.take() {
                    span.end_process(Some(error));
                }
                shard.with_reader(|reader, now| reader.fail_with(now, handle, error));
            }
            Some(Acker::Test(report)) => report(Err(error.into())),
            None => {}
        }
    }
}

impl Deref for Delivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.fail("it was not acknowledged", "the delivery was dropped without `ack`");
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}
