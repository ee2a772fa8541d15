//! Batches updates of the durable watermark, so that several writes share one fsync of it.
//!
//! The log's writer syncs a whole batch at once, but reports each write separately. Raising the watermark for
//! every report would cost one fsync each, so a report waits if a later one is already on its way. No write is
//! acknowledged before a watermark that covers it is synced.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

/// The syncs of one log that were requested and are not yet acknowledged.
#[derive(Default)]
pub(crate) struct GroupCommit(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    requested: u64,
    /// The newest sync that had been requested when the watermark was last raised. Earlier syncs wait for its
    /// report. Later ones belong to the next batch, so the wait is bounded.
    batch_end: u64,
    failed: bool,
    waiting: Vec<Callback>,
}

impl GroupCommit {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Numbers a sync. Call it in the order that the writer gets them, and call [`Self::synced`] once for each.
    pub(crate) fn request(&self) -> u64 {
        let mut queue = self.queue();
        queue.requested += 1;
        queue.requested
    }

    /// Handles the writer's report. `raise` must make the watermark cover this sync, and so all earlier ones.
    pub(crate) fn synced(
        &self,
        number: u64,
        result: io::Result<()>,
        raise: impl FnOnce() -> io::Result<()>,
        then: Callback,
    ) {
        let waiting = {
            let mut queue = self.queue();
            // A writer that has failed refuses new syncs at once, so their reports can overtake earlier ones.
            queue.failed |= result.is_err();
            queue.waiting.push(then);
            if number < queue.batch_end && !queue.failed {
                return;
            }
            std::mem::take(&mut queue.waiting)
        };
        let result = result.and_then(|()| raise());
        {
            let mut queue = self.queue();
            queue.batch_end = queue.requested;
        }
        for then in waiting {
            then(result.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[derive(Default)]
    struct Transcript {
        group_commit: GroupCommit,
        lines: Arc<Mutex<Vec<String>>>,
    }

    impl Transcript {
        fn request(&self, syncs: usize) {
            (0..syncs).for_each(|_| _ = self.group_commit.request());
        }

        /// Reports a sync, and returns what followed from that.
        fn report(&self, number: u64, log_works: bool, watermark_works: bool) -> String {
            let result = |works: bool| if works { Ok(()) } else { Err(io::Error::other("no space")) };
            let raise = || {
                self.lines.lock().unwrap().push(format!("watermark {number}"));
                result(watermark_works)
            };
            let lines = self.lines.clone();
            let then = move |result: io::Result<()>| {
                lines
                    .lock()
                    .unwrap()
                    .push(format!("{} {number}", if result.is_ok() { "ok" } else { "failed" }));
            };
            self.group_commit.synced(number, result(log_works), raise, Box::new(then));
            std::mem::take(&mut *self.lines.lock().unwrap()).join(", ")
        }
    }

    #[test]
    fn syncs_that_queue_behind_a_watermark_share_the_next_and_later_ones_do_not_delay_it() {
        let log = Transcript::default();
        log.request(4);
        assert_eq!(log.report(1, true, true), "watermark 1, ok 1");
        log.request(2);
        assert_eq!(log.report(2, true, true), "");
        assert_eq!(log.report(3, true, true), "");
        assert_eq!(log.report(4, true, true), "watermark 4, ok 2, ok 3, ok 4");
        assert_eq!(log.report(5, true, true), "");
        assert_eq!(log.report(6, true, false), "watermark 6, failed 5, failed 6");
    }

    #[test]
    fn a_failure_leaves_nobody_waiting() {
        let log = Transcript::default();
        log.request(4);
        log.report(1, true, true);
        assert_eq!(log.report(2, true, true), "");
        assert_eq!(log.report(4, false, true), "failed 2, failed 4");
        assert_eq!(log.report(3, true, true), "watermark 3, ok 3");
    }
}
