//! Lets senders wait for room in the producer's buffer.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use rsc_logic::producer::{Buffer, Cause, Permit, WaiterId};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

pub(super) struct SharedBuffer {
    buffer: Mutex<Buffer>,
    closed: CancellationToken,
}

/// A sender that waits in its shard's queue. Dropping this leaves the queue.
struct QueuedSender<'a> {
    buffer: &'a SharedBuffer,
    key: Option<&'a [u8]>,
    waiting: WaiterId,
}

impl Drop for QueuedSender<'_> {
    fn drop(&mut self) {
        self.buffer.lock().leave(self.key, self.waiting);
    }
}

impl SharedBuffer {
    pub(super) fn new(buffer: Buffer) -> Self {
        Self { buffer: Mutex::new(buffer), closed: CancellationToken::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends every wait.
    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Cancel-safe.
    pub(super) async fn take(
        &self,
        key: Option<&[u8]>,
        weight: usize,
        deadline: Instant,
    ) -> Result<Permit, Cause> {
        if self.closed.is_cancelled() {
            return Err(Cause::Closed);
        }
        let taken = self.lock().take(key, weight);
        let queued = match taken {
            Ok(permit) => return Ok(permit),
            Err(waiting) => QueuedSender { buffer: self, key, waiting },
        };
        let permit = poll_fn(|cx| {
            self.lock().poll(key, queued.waiting, cx.waker()).map_or(Poll::Pending, Poll::Ready)
        });
        let permit = timeout_at(deadline, self.closed.run_until_cancelled(permit)).await;
        permit.map_err(|_| Cause::BufferFull)?.ok_or(Cause::Closed)
    }
}
