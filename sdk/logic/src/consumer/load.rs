//! Measures how busy a slice keeps its reader, so that the leader can split, merge and move slices.
//!
//! Each further slice of a shard reads all of it again. So only records that wait for handlers count as a backlog, and
//! not those that wait to be read.

use std::time::Duration;

use rsc_protocol::http::SliceLoad;

use super::window::Window;
use super::work_counters::WorkCounters;
use crate::limits::{
    BACKLOG_WAIT, BACKLOG_WORK, HEAVY_READS, LEAST_SPLIT_SHARE, LEAST_WORK_PER_READ, LOAD_PERIOD,
    PINNED_AFTER, STUCK_AFTER, UNREAD_ESTIMATE,
};

#[derive(Debug, Default)]
pub(super) struct LoadMeter {
    current: Period,
    previous: Option<Period>,
    /// Since when records have waited without a break.
    waiting_since: Option<Duration>,
    /// The handler time that a record lately took, and a delivery.
    pace: Option<(Duration, Duration)>,
    has_backlog: bool,
    /// No record has waited at some time since the grant or the last backlog began.
    has_caught_up: bool,
    /// What the leader was last told of at once.
    announced: Option<Announced>,
    totals: WorkCounters,
}

#[derive(Debug, Clone, Copy)]
struct Announced {
    has_backlog: bool,
    /// The reader has been half busy or more since.
    was_busy: bool,
    /// The fewest reads in a second since.
    reads: u64,
    waiting: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct Period {
    start: Option<Duration>,
    busy: Duration,
    deliveries: u32,
    records: u32,
    read: u64,
}

/// What a reader has yet to deliver.
#[derive(Clone, Copy)]
pub(super) struct Supply<'a> {
    pub(super) window: &'a Window,
    /// The window's records that wait for a handler.
    pub(super) waiting: usize,
    /// The reader is not about to add to them.
    pub(super) is_settled: bool,
    /// The shard has records beyond the window.
    pub(super) has_more: bool,
}

impl LoadMeter {
    pub(super) fn on_read(&mut self, records: usize) {
        self.current.read += records as u64;
    }

    pub(super) fn on_returned(
        &mut self,
        time: Duration,
        records: usize,
        key_part: impl FnOnce() -> Option<usize>,
    ) {
        self.totals.add(time, records, key_part);
        self.current.busy += time;
        self.current.deliveries = self.current.deliveries.saturating_add(1);
        self.current.records = self.current.records.saturating_add(records as u32);
    }

    fn recent(&self) -> Period {
        let (old, new) = (self.previous.unwrap_or_default(), self.current);
        Period {
            start: old.start.or(new.start),
            busy: old.busy + new.busy,
            deliveries: old.deliveries.saturating_add(new.deliveries),
            records: old.records.saturating_add(new.records),
            read: old.read + new.read,
        }
    }

    fn seconds(&self, now: Duration) -> f64 {
        now.saturating_sub(self.recent().start.unwrap_or(now)).max(LOAD_PERIOD / 4).as_secs_f64()
    }

    fn reads(&self, now: Duration) -> u64 {
        (self.recent().read as f64 / self.seconds(now)) as u64
    }

    /// The handler time that these records need.
    fn work(&self, records: f64, window: &Window) -> Duration {
        self.pace.unwrap_or_default().0.mul_f64(records / window.parallelism() as f64)
    }

    /// Takes a reading. Returns whether the leader should hear of it now.
    pub(super) fn sample(&mut self, now: Duration, supply: Supply) -> bool {
        let (start, recent) = (*self.current.start.get_or_insert(now), self.recent());
        if recent.records > 0 {
            self.pace = Some((recent.busy / recent.records, recent.busy / recent.deliveries));
        }
        if now >= start + LOAD_PERIOD {
            self.previous =
                Some(std::mem::replace(&mut self.current, Period { start: Some(now), ..Period::default() }));
        }
        self.waiting_since = (supply.waiting > 0).then(|| self.waiting_since.unwrap_or(now));
        let work = self.work(supply.waiting as f64, supply.window);
        let has_waited = self.waiting_since.is_some_and(|since| now >= since + BACKLOG_WAIT);
        let is_limit = work >= LEAST_WORK_PER_READ.mul_f64(supply.window.span() as f64);
        let begins = supply.is_settled && (work >= BACKLOG_WORK || supply.has_more && has_waited);
        self.has_backlog = supply.waiting > 0 && is_limit && (self.has_backlog || begins);

        let is_idle = supply.is_settled && supply.waiting == 0;
        if is_idle && !self.has_caught_up {
            // That work is over, and the leader should not wait for it to leave the figures.
            self.current.busy = Duration::ZERO;
            (self.current.records, self.current.deliveries) = (0, 0);
            self.previous
                .iter_mut()
                .for_each(|old| *old = Period { start: old.start, read: old.read, ..Period::default() });
        }
        self.has_caught_up = !self.has_backlog && (self.has_caught_up || is_idle);

        let is_busy = self.busy_percent(now, self.recent().busy, supply.window) >= 50;
        let new = Announced {
            has_backlog: self.has_backlog,
            was_busy: is_busy,
            reads: self.reads(now),
            waiting: supply.waiting,
        };
        let is_news = match self.announced {
            None => self.has_backlog || is_idle || self.previous.is_some() && self.pace.is_some(),
            // The leader takes a backlog to shrink, and one that has just begun is too small to split.
            Some(old) if old.has_backlog && new.has_backlog => new.waiting >= 2 * old.waiting,
            Some(old) if old.has_backlog || new.has_backlog => true,
            Some(old) => old.was_busy && !is_busy && is_idle || new.reads >= HEAVY_READS.max(4 * old.reads),
        };
        self.announced = match self.announced {
            _ if is_news => Some(new),
            old => old.map(|old| Announced {
                was_busy: old.was_busy || is_busy,
                reads: old.reads.min(new.reads),
                ..old
            }),
        };
        is_news
    }

    fn busy_percent(&self, now: Duration, busy: Duration, window: &Window) -> u8 {
        (100.0 * busy.as_secs_f64() / self.seconds(now) / window.parallelism() as f64).min(100.0) as u8
    }

    /// What a heartbeat reports, once there is anything to go by.
    pub(super) fn load(&self, now: Duration, supply: Supply) -> Option<SliceLoad> {
        let Supply { window, waiting, has_more, .. } = supply;
        let in_progress = window.records().iter().chain(window.copies()).filter(|record| record.in_progress);
        let longest = in_progress.map(|record| now.saturating_sub(record.since)).max().unwrap_or_default();
        let usual = self.pace.unwrap_or_default().1;
        let is_pinned = longest >= STUCK_AFTER.max(2 * usual) || usual >= PINNED_AFTER;
        if self.announced.is_none() && !is_pinned {
            return None;
        }
        let share = (waiting as f64 / window.span().max(1) as f64).min(1.0);
        let records = waiting as f64 + if has_more { share * UNREAD_ESTIMATE } else { 0.0 };
        Some(SliceLoad {
            backlog_ms: if self.has_backlog {
                self.work(records, window).as_millis().max(1) as u64
            } else {
                0
            },
            split_at: self.has_backlog.then(|| halving_point(window)).flatten(),
            busy_percent: self.busy_percent(now, self.recent().busy.max(longest), window),
            read_per_second: self.reads(now),
            is_pinned,
            work: self.totals.report(window.parallelism()),
        })
    }
}

/// The point that parts the waiting records most evenly, unless one side would have next to none.
fn halving_point(window: &Window) -> Option<u16> {
    let waiting = window
        .records()
        .iter()
        .chain(window.copies())
        .filter(|it| it.entry.is_some() && !it.in_progress && !it.is_diverted());
    let mut points = Vec::from_iter(waiting.map(|record| record.key().point()));
    points.sort_unstable();
    let smaller_side = |at: &usize| *at.min(&(points.len() - at));
    let at = (1..points.len()).filter(|&at| points[at - 1] < points[at]).max_by_key(smaller_side)?;
    // Keys that were not seen are as likely to lie on either side of the middle of the gap.
    let point = points[at] - (points[at] - points[at - 1]) / 2;
    (smaller_side(&at) as f64 >= LEAST_SPLIT_SHARE * points.len() as f64).then_some(point)
}
