//! Raises the mark once for many syncs of the log.
//!
//! The log's writer syncs a whole batch at once, and then reports on each write by itself. A mark for each
//! would cost a sync for each, so a report waits for a later one that is already on its way. Nobody is told
//! of success before a mark that covers their write is synced.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Then = Box<dyn FnOnce(io::Result<()>) + Send>;

/// The syncs of one log that were asked for and not yet answered.
#[derive(Default)]
pub(crate) struct Voucher(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    asked: u64,
    /// The last sync that had been asked for when the mark was last raised. Earlier ones wait for it, and no
    /// later one can extend that wait.
    next_mark: u64,
    failed: bool,
    waiting: Vec<Then>,
}

impl Voucher {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Numbers a sync. Call it in the order that the writer gets them, and [`Self::synced`] once for each.
    pub(crate) fn ask(&self) -> u64 {
        let mut queue = self.queue();
        queue.asked += 1;
        queue.asked
    }

    /// Takes the writer's report. `raise` makes the mark cover this sync, and with it all earlier ones.
    pub(crate) fn synced(
        &self,
        number: u64,
        result: io::Result<()>,
        raise: impl FnOnce() -> io::Result<()>,
        then: Then,
    ) {
        let waiting = {
            let mut queue = self.queue();
            // A writer that has failed refuses new syncs at once, so their reports can overtake earlier ones.
            queue.failed |= result.is_err();
            queue.waiting.push(then);
            if number < queue.next_mark && !queue.failed {
                return;
            }
            std::mem::take(&mut queue.waiting)
        };
        let result = result.and_then(|()| raise());
        {
            let mut queue = self.queue();
            queue.next_mark = queue.asked;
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
        voucher: Voucher,
        lines: Arc<Mutex<Vec<String>>>,
    }

    impl Transcript {
        fn ask(&self, syncs: usize) {
            (0..syncs).for_each(|_| _ = self.voucher.ask());
        }

        /// Reports a sync, and returns what followed from that.
        fn report(&self, number: u64, log_works: bool, mark_works: bool) -> String {
            let result = |works: bool| if works { Ok(()) } else { Err(io::Error::other("no space")) };
            let raise = || {
                self.lines.lock().unwrap().push(format!("mark {number}"));
                result(mark_works)
            };
            let lines = self.lines.clone();
            let then = move |result: io::Result<()>| {
                lines
                    .lock()
                    .unwrap()
                    .push(format!("{} {number}", if result.is_ok() { "ok" } else { "failed" }));
            };
            self.voucher.synced(number, result(log_works), raise, Box::new(then));
            std::mem::take(&mut *self.lines.lock().unwrap()).join(", ")
        }
    }

    #[test]
    fn syncs_that_queue_behind_a_mark_share_the_next_and_later_ones_do_not_delay_it() {
        let log = Transcript::default();
        log.ask(4);
        assert_eq!(log.report(1, true, true), "mark 1, ok 1");
        log.ask(2);
        assert_eq!(log.report(2, true, true), "");
        assert_eq!(log.report(3, true, true), "");
        assert_eq!(log.report(4, true, true), "mark 4, ok 2, ok 3, ok 4");
        assert_eq!(log.report(5, true, true), "");
        assert_eq!(log.report(6, true, false), "mark 6, failed 5, failed 6");
    }

    #[test]
    fn a_failure_leaves_nobody_waiting() {
        let log = Transcript::default();
        log.ask(4);
        log.report(1, true, true);
        assert_eq!(log.report(2, true, true), "");
        assert_eq!(log.report(4, false, true), "failed 2, failed 4");
        assert_eq!(log.report(3, true, true), "mark 3, ok 3");
    }
}
