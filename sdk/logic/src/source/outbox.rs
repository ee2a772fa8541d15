//! Relays one outbox: the outputs that a group has committed in one shard for one stream.
//!
//! The group's slices share it, and each owner relays all that comes before its own outputs. Redis has the truth, so whenever
//! what a relay remembers does not fit, it reads the outbox again.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::limits::{OUTBOX_BYTES, OUTBOX_READ_BYTES};
use rsc_protocol::shard::{Denied, Mark, OutboxBatch, Relayed, SourceRef, SourceState};
use rsc_protocol::{MinReplicas, StreamName};

use super::relay::Relay;
use super::sender::News;
use super::types::{RelayId, Request};
use crate::limits::{FULL_OUTBOX_POLL, RELAY_RECORDS};
use crate::producer::{CallError, Cause, Config};

#[derive(Debug)]
pub(crate) struct Outbox {
    relay: Relay,
    /// The last record that this reader added, or found when it began.
    awaited: Option<u64>,
    /// Unknown until Redis has answered.
    bytes: Option<u64>,
    /// Redis has batches that the relay lacks.
    wants_read: bool,
    /// What the update in flight reads after, and the highest mark that it must explain.
    reading: Option<(Mark, Option<u64>)>,
    updated_at: Duration,
    /// An update that is in flight may have been answered before the last batch was added.
    has_added: bool,
    is_gone: bool,
    /// Outputs may be stored twice, and that has yet to be reported.
    may_repeat: bool,
    was_forgotten: bool,
}

impl Outbox {
    pub(crate) fn new(of: SourceRef, stream: StreamName, seed: u64) -> Self {
        let config = Config { batch_records: RELAY_RECORDS, ..Config::default() };
        let mut relay = Relay::new(of, stream, config, seed);
        relay.wants_routing = true;
        Self {
            relay,
            awaited: None,
            bytes: None,
            wants_read: true,
            reading: None,
            updated_at: Duration::ZERO,
            has_added: false,
            is_gone: false,
            may_repeat: false,
            was_forgotten: false,
        }
    }

    /// Whether all that this reader answers for is stored, and has left the outbox.
    pub(crate) fn is_relayed(&self) -> bool {
        self.is_gone
            || self.relay.saved_floor().zip(self.awaited).is_some_and(|(floor, last)| floor.number >= last)
    }

    pub(crate) fn is_full(&self) -> bool {
        !self.is_gone && self.bytes.is_none_or(|bytes| bytes >= OUTBOX_BYTES)
    }

    pub(crate) fn blocker(&self) -> Option<(Duration, Cause)> {
        self.relay.blocker().filter(|_| !self.is_relayed() || self.is_full())
    }

    pub(crate) fn take_wants_routing(&mut self) -> bool {
        std::mem::take(&mut self.relay.wants_routing)
    }

    pub(crate) fn take_may_repeat(&mut self) -> bool {
        std::mem::take(&mut self.may_repeat)
    }

    pub(crate) fn on_routing(&mut self, routing: Arc<Routing>) {
        self.relay.on_routing(routing);
    }

    pub(crate) fn on_routing_error(&mut self, now: Duration, cause: Cause) {
        self.relay.on_routing_error(now, cause);
    }

    /// A claim has found outputs here, which may be another owner's.
    pub(crate) fn on_found(&mut self) {
        (self.awaited, self.wants_read, self.has_added, self.is_gone) = (None, true, true, false);
    }

    /// This reader has added a batch, after which the outbox has `bytes`.
    pub(crate) fn on_added(&mut self, now: Duration, batch: &OutboxBatch, bytes: u64) {
        (self.awaited, self.bytes) = (Some(batch.last().number), Some(bytes));
        (self.has_added, self.is_gone) = (true, false);
        self.wants_read |= self.relay.saved_floor().is_none() || !self.push(batch);
        self.settle(now);
    }

    fn push(&mut self, batch: &OutboxBatch) -> bool {
        let follows = batch.after == self.relay.history.last();
        if follows {
            self.relay.push(batch.last(), batch.records.iter().cloned());
        }
        follows
    }

    fn settle(&mut self, now: Duration) {
        if self.relay.history.diverged_at().is_some() {
            self.may_repeat |= self.relay.renew();
        }
        self.relay.settle(now);
    }

    fn read_due(&self) -> Option<Duration> {
        let history = &self.relay.history;
        if self.wants_read || history.highest_unverified().is_some() && history.diverged_at().is_none() {
            Some(Duration::ZERO)
        } else {
            self.is_full().then_some(self.updated_at + FULL_OUTBOX_POLL)
        }
    }

    /// `is_urgent` says that someone waits for relayed outputs to leave the outbox.
    fn update_due(&self, is_urgent: bool) -> Option<Duration> {
        self.relay.update_due(self.read_due(), is_urgent || self.bytes >= Some(OUTBOX_READ_BYTES))
    }

    pub(crate) fn due(&self, is_urgent: bool) -> Option<Duration> {
        self.update_due(is_urgent)
            .into_iter()
            .chain(self.relay.send_due(false))
            .min()
            .filter(|_| !self.is_gone)
    }

    /// `min_replicas` is that of the stream which the outbox is in.
    pub(crate) fn poll(
        &mut self,
        now: Duration,
        is_urgent: bool,
        min_replicas: MinReplicas,
    ) -> Option<Request> {
        if self.is_gone {
            return None;
        }
        self.relay.poll_send(now, false).or_else(|| {
            self.update_due(is_urgent).filter(|at| *at <= now)?;
            let history = &self.relay.history;
            self.reading = self.read_due().map(|_| (history.last(), history.highest_unverified()));
            (self.wants_read, self.has_added, self.updated_at) = (false, false, now);
            let mut update = self.relay.next_update(min_replicas);
            update.read_after = self.reading.map(|(after, _)| after);
            Some(Request::Update(update))
        })
    }

    /// Returns whether the shard has lost outputs.
    pub(crate) fn on_relayed(
        &mut self,
        now: Duration,
        call: RelayId,
        answer: Result<Relayed, CallError>,
    ) -> bool {
        let news = self.relay.on_relayed(now, call, answer);
        self.settle(now);
        news == News::Lost
    }

    pub(crate) fn on_updated(
        &mut self,
        now: Duration,
        answer: Result<Result<SourceState, Denied>, CallError>,
    ) {
        let reading = self.reading.take();
        match answer {
            Ok(Ok(state)) => self.learn(&state, reading),
            Ok(Err(denied)) => {
                self.is_gone = denied == Denied::Gone && !self.has_added;
                self.wants_read = true;
                self.relay.on_update_failed(now, Ok(denied));
            }
            Err(error) => {
                self.wants_read |= reading.is_some();
                self.relay.on_update_failed(now, Err(error));
            }
        }
        self.settle(now);
    }

    fn learn(&mut self, state: &SourceState, reading: Option<(Mark, Option<u64>)>) {
        let (sent_floor, has_restarted) = (self.relay.sent_floor(), self.relay.on_updated(state));
        self.may_repeat |= state.is_forgotten && !std::mem::replace(&mut self.was_forgotten, true);
        // Redis ignores a floor, or reads from elsewhere, only if its history is not the one that the relay remembers.
        let start = state.batches.first().map_or(state.last, |batch| batch.after);
        let fits = |after: Mark| start == after || start == state.floor && start.number > after.number;
        let is_foreign = state.floor.number < sent_floor || reading.is_some_and(|(after, _)| !fits(after));
        if is_foreign {
            self.relay.restart(state.floor);
        }
        state.batches.iter().for_each(|batch| _ = self.push(batch));
        let unexplained = reading.and_then(|(_, highest)| highest).filter(|mark| *mark > state.last.number);
        if let Some(mark) = unexplained.filter(|_| !has_restarted) {
            self.relay.history.diverge_at(mark);
        }
        if !self.has_added {
            self.awaited = Some(self.awaited.map_or(state.last.number, |own| own.min(state.last.number)));
        }
        let is_behind = self.awaited.is_none_or(|last| self.relay.history.last().number < last);
        self.wants_read |= is_foreign || has_restarted || is_behind;
        self.bytes = Some(state.bytes);
    }
}
