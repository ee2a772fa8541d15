//! A reader's state, and the ways in which its grant ends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rsc_protocol::shard::{ConnectionId, DeadLetterReason, Denied, Fetch, Grant, RecordId};
use rsc_protocol::{EntryId, GroupOrder};

use crate::backoff::Backoff;
use crate::consumer::commits::Commits;
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::fetcher::Fetcher;
use crate::consumer::held::HeldKeys;
use crate::consumer::load::LoadMeter;
use crate::consumer::loss_reports::LossReports;
use crate::consumer::outboxes::Outboxes;
use crate::consumer::outputs::PendingOutputs;
use crate::consumer::ownership::Ownership;
use crate::consumer::poll_timer::PollTimer;
use crate::consumer::types::{GrantEnd, Loss, ReaderConfig, ReaderEvent, RequestError};
use crate::consumer::window::{AckHandle, Prefix, Window};
use crate::limits::READ_BACKOFF;

/// The claim or fetch that is in flight.
#[derive(Debug, Clone, Copy)]
pub(super) enum PendingRead {
    Claim,
    Refetch,
    Fetch { sent: Duration, count: usize, was_poll: bool, was_notified: bool },
}

/// The reader of one grant.
#[derive(Debug)]
pub struct Reader {
    pub(super) grant: Grant,
    pub(super) retry_backoff: Backoff,
    pub(super) rng: fastrand::Rng,
    pub(super) fetcher: Fetcher,
    pub(super) window: Window,
    pub(super) commits: Commits,
    pub(super) ownership: Ownership,
    pub(super) retries: Retries,
    pub(super) held: HeldKeys,
    /// The last claim showed some.
    pub(super) has_claimed_held_keys: bool,
    /// At the last claim, the shard had no record up to this id.
    pub(super) gone_through: EntryId,
    /// Set in a stage.
    pub(super) outputs: Option<PendingOutputs>,
    pub(super) outboxes: Outboxes,
    pub(super) emitted: u64,
    pub(super) load: LoadMeter,
    pub(super) acknowledged: u64,
    /// The number of the last claim. In a stage, each request with outputs adds one.
    pub(super) claims: u64,
    pub(super) events: VecDeque<ReaderEvent>,
    /// The connection that the current claim was made over.
    pub(super) connection: Option<ConnectionId>,
    /// After a new claim, the fetch that must return the same entries before the reader goes on.
    pub(super) refetch: Option<Fetch>,
    /// That fetch returned other entries.
    pub(super) forked: bool,
    pub(super) loss_reports: LossReports,
    /// The last record that became a dead letter since the reader started from Redis's position.
    pub(super) last_dead_letter: Option<EntryId>,
    /// The window's first index, and its first copy's, since the reader last started from Redis's position.
    pub(super) origin: Option<(u64, u64)>,
    pub(super) pending_read: Option<PendingRead>,
    /// The shard may hold entries past the cursor.
    pub(super) more: bool,
    /// A notification may have stood for a fence, and no fetch has been sent since.
    pub(super) notified: bool,
    pub(super) wants_ownership_check: bool,
    pub(super) poll_timer: PollTimer,
    /// Counted apart, so that successful reads do not reset the backoff of failing commits.
    pub(super) read_failures: u32,
    pub(super) commit_failures: u32,
    /// Redis did not answer the last request that failed, and no claim has succeeded since.
    pub(super) is_redis_failing: bool,
    pub(super) paused_until: Duration,
    pub(super) finished: bool,
    pub(super) revoked: bool,
    pub(super) releasing: bool,
    pub(super) end: Option<GrantEnd>,
}

/// The records that fail, and what is being done about them.
#[derive(Debug, Default)]
pub(super) struct Retries {
    /// Unacknowledged records that are given up. Each has its reason until the shard has stored its letter.
    pub(super) given_up: BTreeMap<RecordId, Option<DeadLetterReason>>,
    /// Their handles, which are acknowledged after that.
    pub(super) parked: VecDeque<AckHandle>,
    pub(super) storing_letter: Option<RecordId>,
    /// The shard had no room for a letter, and is asked again at this time.
    pub(super) full_until: Option<Duration>,
    /// The application has asked for a delay before.
    pub(super) has_delays: bool,
    /// When to check whether a handler still has a record that an operator skipped, or that the window has forgotten.
    pub(super) abandon_at: Option<Duration>,
    /// One did, so the grant is being dropped, which cancels its handlers.
    pub(super) abandoning: bool,
    pub(super) counts: Option<DeliveryCounts>,
    pub(super) failures: u32,
}

impl Reader {
    /// A reader that will start by claiming. `seed` spreads its timers.
    pub fn new(grant: Grant, config: ReaderConfig, seed: u64) -> Self {
        Self {
            retry_backoff: Backoff::new(config.retry.0, config.retry.1),
            rng: fastrand::Rng::with_seed(seed),
            fetcher: Fetcher::new(&grant, config.batch_size.max(1)),
            window: Window::new(grant.slice.shard, grant.order, config.parallelism.max(1)),
            commits: Commits::default(),
            ownership: Ownership::default(),
            retries: Retries::default(),
            held: HeldKeys::new(grant.order),
            has_claimed_held_keys: false,
            gone_through: EntryId::ZERO,
            outputs: None,
            outboxes: Outboxes::default(),
            emitted: 0,
            load: LoadMeter::default(),
            acknowledged: 0,
            claims: 0,
            events: VecDeque::new(),
            connection: None,
            refetch: None,
            forked: false,
            loss_reports: LossReports::default(),
            last_dead_letter: None,
            origin: None,
            pending_read: None,
            more: true,
            notified: false,
            wants_ownership_check: false,
            poll_timer: PollTimer::new(),
            read_failures: 0,
            is_redis_failing: false,
            commit_failures: 0,
            paused_until: Duration::ZERO,
            finished: false,
            revoked: false,
            releasing: false,
            end: None,
            grant,
        }
    }

    /// Gives a record up after this many attempts, by this owner and earlier ones.
    #[must_use]
    pub fn with_attempt_limit(mut self, attempts: u32) -> Self {
        self.retries.counts = Some(DeliveryCounts::new(attempts.max(1)));
        self
    }

    /// Says how many readers share the consumer's memory for reading ahead.
    pub fn share_among(&mut self, readers: usize) {
        self.fetcher.share_among(readers);
    }

    /// The shard has published a notification, so it may have new entries or a new owner.
    pub fn on_notification(&mut self) {
        (self.more, self.notified) = (true, true);
    }

    /// The last record that it has read, or that it starts after.
    pub fn seen(&self) -> Option<EntryId> {
        self.fetcher.seen()
    }

    /// Ends the grant at once, unless it has ended.
    pub fn lose(&mut self) {
        if self.end.is_none() {
            self.end = Some(GrantEnd::Lost);
            self.window.restart(EntryId::ZERO);
        }
    }

    /// How the grant ended, once it has.
    pub fn end(&self) -> Option<GrantEnd> {
        self.end
    }

    /// The next event for the caller.
    pub fn poll_event(&mut self) -> Option<ReaderEvent> {
        self.events.pop_front()
    }

    /// Whether the grant is revoked, and waits for no record in progress.
    pub(super) fn is_done(&self) -> bool {
        self.revoked && (self.window.is_idle() || self.retries.abandoning)
    }

    pub(super) fn may_release(&self) -> bool {
        self.is_done()
            && self.fetcher.unconfirmed() == 0
            && self.held.is_saved()
            && self.has_committed_outputs()
            && (self.outboxes.is_overdue || self.outboxes.are_relayed())
            && self.retries.counts.as_ref().is_none_or(DeliveryCounts::is_closed)
    }

    pub(super) fn has_committed_outputs(&self) -> bool {
        self.outputs.as_ref().is_none_or(PendingOutputs::is_empty)
    }

    /// What may be committed: the acknowledged prefix, up to the first record that only a notification has shown.
    pub(super) fn confirmed_prefix(&self) -> Prefix {
        let prefix = self.window.prefix();
        self.fetcher.confirmed_limit().filter(|limit| limit.end < prefix.end).unwrap_or(prefix)
    }

    pub(super) fn ending(&self) -> GrantEnd {
        if self.retries.abandoning { GrantEnd::Lost } else { GrantEnd::Released }
    }

    pub(super) fn has_handled_all(&self) -> bool {
        // In a group ordered by key, held keys move on to the next generation.
        self.fetcher.is_at_cut()
            && self.window.len() == 0
            && (self.grant.order == GroupOrder::Key || self.held.is_empty())
    }

    /// Whether the window has every record that there is to read for now.
    pub(super) fn has_read_all(&self) -> bool {
        let is_reading =
            self.more || matches!(self.pending_read, Some(PendingRead::Fetch { was_poll: false, .. }));
        self.origin.is_some() && (self.fetcher.is_at_cut() || !is_reading)
    }

    pub(super) fn failed(&mut self, now: Duration, failure: RequestError, in_a_row: u32) {
        if let RequestError::Denied(Denied::Fenced | Denied::Gone) | RequestError::Unusable = failure {
            return self.lose();
        }
        (self.connection, self.is_redis_failing) = (None, failure == RequestError::Redis);
        self.ownership.invalidate();
        self.paused_until =
            self.paused_until.max(now + READ_BACKOFF.delay_with_light_jitter(in_a_row - 1, &mut self.rng));
    }

    pub(super) fn report_removed(&mut self, count: u64) {
        if count > 0 {
            self.events.push_back(ReaderEvent::DataLoss(Loss::Removed { count }));
        }
    }

    /// Notices that the cut is reached, or that the grant can end without another commit.
    pub(super) fn check_end(&mut self) {
        if self.end.is_some() || self.commits.is_behind(self.window.prefix()) {
            return;
        }
        if self.has_handled_all()
            && !self.finished
            && self.has_committed_outputs()
            && self.outboxes.are_relayed()
        {
            self.finished = true;
            self.events.push_back(ReaderEvent::Finished);
        }
        // A group is told of a loss in one grant's claims only, so the answer to a claim is worth waiting for.
        let awaits_claim = matches!(self.pending_read, Some(PendingRead::Claim)) && !self.is_redis_failing;
        if self.may_release()
            && !awaits_claim
            && self.window.acked_ahead().next().is_none()
            && !self.fetcher.has_held_done()
        {
            self.end = Some(self.ending());
        }
    }
}
