//! Which records a window delivers next, and what it does when their handle comes back.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::record::{AckHandle, Buffered};
use super::state::Window;
use crate::limits::DELIVERIES_PER_RETRY;

/// Where the next delivery comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Retry,
    FailedRun,
    Run,
    Ready,
}

impl Window {
    pub(in crate::consumer) fn next_retry(&self) -> Option<Duration> {
        self.retries.peek().map(|Reverse((at, _))| *at)
    }

    /// A record that waits for a retry counts toward the parallelism, so a failing handler is not fed the whole window.
    /// Runs take turns with the other records, and those of failing keys get few turns.
    fn choose(&self, now: Duration) -> Option<(Source, u64)> {
        match self.retries.peek() {
            _ if self.stale_handles > 0 => return None,
            Some(&Reverse((at, index))) if at <= now => return Some((Source::Retry, index)),
            _ if self.in_progress + self.retries.len() >= self.parallelism => return None,
            _ => {}
        }
        let ready =
            self.ready.peek().filter(|_| !self.is_blocked).map(|&Reverse(index)| (Source::Ready, index));
        let run = self.runs.front().map(|&index| (Source::Run, index));
        let usual = if self.since_run > 0 { run.or(ready) } else { ready.or(run) };
        let failed = self.failed_runs.front().map(|&index| (Source::FailedRun, index));
        if self.since_failed_run >= DELIVERIES_PER_RETRY { failed.or(usual) } else { usual.or(failed) }
    }

    /// The index of the record that [`Self::take`] would begin with.
    pub(in crate::consumer) fn peek(&self, now: Duration) -> Option<u64> {
        self.choose(now).map(|(_, index)| index)
    }

    /// Delivers up to `most` records of one queue.
    pub(in crate::consumer) fn take(
        &mut self,
        now: Duration,
        most: usize,
        mut deliver: impl FnMut(&Buffered),
    ) -> Option<AckHandle> {
        let (source, first) = self.choose(now)?;
        match source {
            Source::Retry => _ = self.retries.pop(),
            Source::FailedRun => _ = self.failed_runs.pop_front(),
            Source::Run => _ = self.runs.pop_front(),
            Source::Ready => _ = self.ready.pop(),
        }
        let since = |last: Source, count: u32| if source == last { 0 } else { count.saturating_add(1) };
        self.since_run = since(Source::Run, self.since_run);
        self.since_failed_run = since(Source::FailedRun, self.since_failed_run);

        let restarts = self.restarts;
        let head = self.record(first);
        let most = if head.trouble().is_some_and(|it| it.is_unbatched) { 1 } else { most };
        let (attempt, shard) = (head.attempts.saturating_add(1), head.shard);
        let mut handle = AckHandle { first, last: first, count: 0, attempt, shard, started: now, restarts };
        loop {
            let record = self.record(handle.last);
            if record.attempts == 0 || record.run().is_some() {
                record.since = now;
            }
            (record.attempts, record.in_progress) = (record.attempts.saturating_add(1), true);
            handle.count += 1;
            let next = record.next_in_queue.filter(|_| handle.count < most);
            record.is_alone = handle.count == 1 && next.is_none();
            deliver(record);
            match next.filter(|&next| self.record(next).shard == shard) {
                Some(next) => handle.last = next,
                None => break,
            }
        }
        self.in_progress += 1;
        Some(handle)
    }

    /// The application has returned the handle's records without acknowledging them.
    pub(in crate::consumer) fn mark_returned(&mut self, handle: &AckHandle, error: Option<&str>) {
        let error = error.map(Arc::<str>::from);
        self.change_each(handle, |record| {
            record.in_progress = false;
            if error.is_some() {
                record.trouble_mut().error.clone_from(&error);
            }
        });
    }

    pub(in crate::consumer) fn change_each(
        &mut self,
        handle: &AckHandle,
        mut change: impl FnMut(&mut Buffered),
    ) {
        for index in Vec::from_iter(self.indexes(handle)) {
            change(self.record(index));
        }
    }

    /// Ends the pause before each retry whose first record `is_due`.
    pub(in crate::consumer) fn retry_now(&mut self, is_due: impl Fn(&Buffered) -> bool) {
        let retries = std::mem::take(&mut self.retries).into_iter();
        let hasten = |Reverse((at, index))| {
            Reverse((if self.at(index).is_some_and(&is_due) { Duration::ZERO } else { at }, index))
        };
        self.retries = retries.map(hasten).collect();
    }

    /// Counts the handle as returned, and says whether it stands for records of this window.
    pub(super) fn count_returned(&mut self, handle: &AckHandle) -> bool {
        let current = handle.restarts == self.restarts;
        *(if current { &mut self.in_progress } else { &mut self.stale_handles }) -= 1;
        current
    }

    pub(in crate::consumer) fn ack(&mut self, mut handle: AckHandle) {
        if self.count_returned(&handle) {
            while !handle.is_single() {
                self.ack_first(&mut handle);
            }
            let (queue, next) = self.settle(handle.first);
            self.continue_queue(queue, next);
            self.advance();
        }
    }

    /// Acknowledges the first of several records, and takes it out of their handle.
    pub(in crate::consumer) fn ack_first(&mut self, handle: &mut AckHandle) {
        let (_, next) = self.settle(handle.first);
        handle.first = next.expect("a handle's records are linked");
        handle.count -= 1;
    }

    pub(in crate::consumer) fn retry(&mut self, handle: AckHandle, at: Duration) {
        if self.count_returned(&handle) {
            self.retries.push(Reverse((at, handle.first)));
            self.advance();
        }
    }
}
