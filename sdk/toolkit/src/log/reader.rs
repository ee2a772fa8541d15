//! Follows a log from a cursor.
//!
//! An entry is accepted only if it begins exactly at the cursor. A notification usually carries the next entry. The
//! reader fetches when one carries anything else, after a reconnect, and once a second. So a lost, late or foreign
//! notification costs only time.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use quick_cache::unsync::Cache;
use rsc_logic::Backoff;
use rsc_redis::{ConnectionKind, Listener, Script};
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep, sleep_until};

use super::clock::Clock;
use super::entry::{Entry, Position};
use super::handle::Log;
use crate::error::{Error, Result};
use crate::limits;
use crate::origin::Origin;
use crate::scripts::log_script;

static FETCH: LazyLock<Script> = LazyLock::new(|| log_script(include_str!("../lua/fetch.lua")));

/// What a reader returns next.
#[derive(Debug)]
pub(crate) enum Step {
    /// The next entry.
    Entry(Entry),
    /// So many items were trimmed before they were read. The reader goes on after them.
    Lagged(u64),
    /// Redis no longer has the history that was read. The reader goes on with the entries that are newer.
    Reset,
    /// Everything that was appended before this instant has been returned. It comes about once a second.
    CaughtUp(Instant),
    /// A fetch failed. The reader pauses and tries again.
    Failed(Error),
}

struct Fetched {
    sent: Instant,
    head: Position,
    clock: Clock,
    /// Whether it stopped before the head.
    more: bool,
    entries: Vec<Bytes>,
}

impl Log {
    /// Follows the log from where it ends now.
    pub(crate) async fn reader(&self) -> Result<Reader> {
        let notifications = self.namespace().redis.listen(&self.key("log"));
        let Fetched { sent, head, clock, .. } = self.namespace().retry(|| self.fetch(None)).await?;
        Ok(Reader {
            log: self.clone(),
            notifications,
            cursor: head,
            clock,
            steps: [Step::CaughtUp(sent)].into(),
            is_rereading: false,
            recent: VecDeque::new(),
            next_poll: Box::pin(sleep_until(sent + limits::POLL)),
            must_poll: false,
            poll_now: Arc::default(),
            backoff: None,
            batches: None,
        })
    }

    /// Reads the clock of the log's primary.
    pub(crate) async fn clock(&self) -> Result<Clock> {
        Ok(self.fetch(None).await?.clock)
    }

    async fn fetch(&self, after: Option<Position>) -> Result<Fetched> {
        let mut call = self.call(&FETCH, &[]);
        call.arg(after.map(|after| after.seq.to_string()).unwrap_or_default())
            .arg(self.spec().readers_renew)
            .arg(self.spec().reader_trims);
        call.arg(format!("{:016x}", after.unwrap_or_default().incarnation));
        let sent = Instant::now();
        let (head, micros, more, entries): (Bytes, _, _, _) = self.run(ConnectionKind::Read, &call).await?;
        let clock = Clock::new(micros, sent);
        Ok(Fetched { sent, head: Position::parse(&head)?, clock, more, entries })
    }
}

/// A cursor in a log. It does nothing unless polled, so one that is slow holds up no other.
pub(crate) struct Reader {
    log: Log,
    notifications: Listener,
    /// After the last of `steps`.
    cursor: Position,
    clock: Clock,
    steps: VecDeque<Step>,
    /// It is reading from the start after a reset, and has not yet reached an entry that it had not read.
    is_rereading: bool,
    /// The last positions that were read, oldest first.
    recent: VecDeque<Position>,
    next_poll: Pin<Box<Sleep>>,
    /// Whether to fetch now, without waiting for `next_poll`.
    must_poll: bool,
    poll_now: Arc<Notify>,
    /// Present while fetches fail.
    backoff: Option<Backoff>,
    /// The last batch of each recent writer, if repeats are left out.
    batches: Option<Cache<Origin, u64>>,
}

impl Reader {
    /// Skips a batch that was already returned, if Redis lost it and its writer sends it again.
    pub(crate) fn without_repeats(self) -> Self {
        Self { batches: Some(Cache::new(limits::REMEMBERED_WRITERS)), ..self }
    }

    /// The next step. Cancel-safe, but a fetch that is cancelled starts again.
    pub(crate) async fn next(&mut self) -> Step {
        loop {
            if let Some(step) = self.try_next() {
                return step;
            }
            if self.backoff.is_some() {
                self.next_poll.as_mut().await;
            } else if !self.must_poll {
                let notified = tokio::select! {
                    biased;
                    () = self.next_poll.as_mut() => None,
                    () = self.poll_now.notified() => None,
                    notified = self.notifications.next() => Entry::parse(notified),
                };
                match notified {
                    Some(entry) if entry.before == self.cursor => {
                        self.cursor = entry.after;
                        self.push_entry(entry);
                        continue;
                    }
                    // A fetch has already covered this entry. If it is from another history, the next poll will show
                    // that.
                    Some(entry) if self.cursor.covers(entry.after) => continue,
                    _ => {}
                }
            }
            self.fetch().await;
        }
    }

    /// Goes on from a position that came with a snapshot.
    pub(crate) fn seek(&mut self, position: Position) {
        (self.cursor, self.is_rereading, self.must_poll) = (position, false, true);
        self.recent.clear();
        self.steps.clear();
    }

    /// The next step, if that takes no waiting.
    pub(crate) fn try_next(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// Its `notify_one` makes the reader fetch as soon as it can.
    pub(crate) fn poll_trigger(&self) -> Arc<Notify> {
        self.poll_now.clone()
    }

    /// The position after the last step that was fetched. A [`Step::CaughtUp`] is always the last of its fetch.
    pub(crate) fn position(&self) -> Position {
        self.cursor
    }

    /// The clock of the log's primary.
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// Timestamps from two primaries come from two clocks, so they are only compared for equality. Their order is
    /// used only for entries older than every remembered position.
    fn has_read(&self, position: Position) -> bool {
        let oldest = self.recent.front();
        oldest.is_some_and(|oldest| position.seq <= oldest.seq && position.timestamp <= oldest.timestamp)
            || self.recent.contains(&position)
    }

    fn push_entry(&mut self, entry: Entry) {
        while self.recent.pop_back_if(|last| last.seq >= entry.before.seq).is_some() {}
        self.recent.extend([entry.before, entry.after]);
        self.recent.drain(..self.recent.len().saturating_sub(limits::REMEMBERED_POSITIONS));
        if let Some(batches) = &mut self.batches {
            if batches.get(&entry.origin).is_some_and(|&last| entry.counter <= last) {
                return;
            }
            batches.insert(entry.origin, entry.counter);
        }
        self.steps.push_back(Step::Entry(entry));
    }

    async fn fetch(&mut self) {
        self.must_poll = true;
        self.notifications.clear();
        match self.log.fetch(Some(self.cursor)).await {
            Ok(fetched) => {
                self.backoff = None;
                self.next_poll.as_mut().reset(fetched.sent + limits::POLL);
                self.clock.update(fetched.clock);
                self.apply_fetch(fetched);
            }
            Err(error) => {
                if self.backoff.is_none() {
                    rsc_redis::warning!(%error, key = self.log.key("log"), "cannot read a log, and keeps trying");
                }
                let backoff = self.backoff.get_or_insert(limits::RETRY_BACKOFF);
                let pause: Duration =
                    if error.is_retryable() { backoff.next_jittered() } else { limits::POLL };
                self.next_poll.as_mut().reset(Instant::now() + pause);
                self.steps.push_back(Step::Failed(error));
            }
        }
    }

    fn apply_fetch(&mut self, Fetched { sent, head, more, entries, .. }: Fetched) {
        if self.cursor.incarnation == 0 {
            self.cursor.incarnation = head.incarnation;
        }
        let start = self.cursor;
        for entry in entries.into_iter().filter_map(Entry::parse) {
            if !self.advance(entry.before) {
                return self.reset(head);
            }
            self.cursor = entry.after;
            if !(self.is_rereading && self.has_read(entry.after)) {
                self.is_rereading = false;
                self.push_entry(entry);
            }
        }
        if more && self.cursor != start {
            return;
        }
        if !self.advance(head) {
            return self.reset(head);
        }
        (self.is_rereading, self.must_poll) = (false, false);
        self.steps.push_back(Step::CaughtUp(sent));
    }

    /// Moves the cursor to where the log continues, and returns whether that is consistent with what was read so far.
    fn advance(&mut self, to: Position) -> bool {
        if to.incarnation == self.cursor.incarnation && to.seq > self.cursor.seq {
            if !self.is_rereading {
                self.steps.push_back(Step::Lagged(to.seq - self.cursor.seq));
            }
            self.cursor = to;
        }
        self.cursor == to
    }

    /// Starts again from the beginning. If the log was only rolled back, the entries that were already read are
    /// skipped.
    fn reset(&mut self, head: Position) {
        self.is_rereading = head.incarnation == self.cursor.incarnation;
        if !self.is_rereading {
            self.recent.clear();
        } else if self.recent.is_empty() {
            self.recent.push_back(self.cursor);
        }
        self.cursor = Position { incarnation: head.incarnation, seq: 0, timestamp: 0 };
        self.steps.push_back(Step::Reset);
    }
}
