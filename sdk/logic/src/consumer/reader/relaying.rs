//! Has a reader relay its group's outboxes in its shard. Every reader does, so outputs outlive the stage that committed them.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Denied, Relayed, SourceState};
use rsc_protocol::{MinReplicas, StreamName};

use super::state::Reader;
use crate::consumer::types::{Loss, ReaderEvent};
use crate::limits::{BLOCKED_AFTER, RELEASE_WAIT};
use crate::producer::{CallError, Cause};
use crate::source::{RelayId, Request};

impl Reader {
    /// Tells it the `min_replicas` of the stream that it reads.
    pub fn set_min_replicas(&mut self, min_replicas: MinReplicas) {
        self.outboxes.min_replicas = Some(min_replicas);
    }

    /// Takes in the routing of a stream that it has asked for with [`ReaderEvent::WantsRouting`].
    pub fn on_routing(&mut self, routing: &Arc<Routing>) {
        self.outboxes.get(&routing.stream_prefix).into_iter().for_each(|it| it.on_routing(routing.clone()));
    }

    /// The coordinators did not tell that routing.
    pub fn on_routing_error(&mut self, now: Duration, stream: &StreamName, cause: Cause) {
        if let Some(outbox) = self.outboxes.get(stream) {
            outbox.on_routing_error(now, cause);
        }
    }

    /// Whether it knows of outputs that are committed, and not yet stored in their streams.
    pub fn has_waiting_outputs(&self) -> bool {
        !self.outboxes.are_relayed()
    }

    /// Why outputs have waited for a while, and for how long.
    pub fn output_blocker(&self, now: Duration) -> Option<(String, Duration)> {
        let (stream, since, cause) =
            self.outboxes.blocker().filter(|(_, since, _)| now >= *since + BLOCKED_AFTER)?;
        let cause = match cause {
            Cause::StreamDeleted(_) => "it does not exist; create it again".into(),
            cause => cause.to_string(),
        };
        Some((format!("outputs wait for stream `{stream}`: {cause}"), now - since))
    }

    /// Lets a release wait this long for the relay, as the shard may get no next owner.
    pub fn wait_for_relay(&mut self, most: Duration) {
        self.outboxes.release_wait = Some(most);
    }

    pub(super) fn on_outboxes_found(&mut self, streams: &[StreamName]) {
        for stream in streams {
            self.outboxes.open(&self.grant, stream, &mut self.rng).on_found();
            self.note_outbox(stream);
        }
    }

    /// Whether someone waits for relayed outputs to leave their outbox. Other slices' owners would read them until then.
    fn is_relay_urgent(&self) -> bool {
        self.revoked || self.fetcher.is_at_cut() || !self.grant.slice.is_whole()
    }

    fn begins_release_wait(&self) -> bool {
        self.is_done() && self.outboxes.release_at.is_none() && self.has_committed_outputs()
    }

    pub(super) fn relay_due(&self) -> Option<Duration> {
        match self.end {
            None if self.outboxes.is_empty() => None,
            None if self.begins_release_wait() => Some(Duration::ZERO),
            None => self.outboxes.due(self.is_relay_urgent()),
            Some(_) => None,
        }
    }

    /// The next request for an outbox, with the stream that the outbox is for. Drain these before [`Self::poll_request`].
    pub fn poll_relay(&mut self, now: Duration) -> Option<(StreamName, Request)> {
        self.relay_due().filter(|at| *at <= now)?;
        if self.begins_release_wait() {
            self.outboxes.release_at = Some(now + self.outboxes.release_wait.unwrap_or(RELEASE_WAIT));
        }
        self.outboxes.is_overdue = self.outboxes.release_at.is_some_and(|at| at <= now);
        self.check_end();
        self.outboxes.poll(now, self.is_relay_urgent())
    }

    /// The answer to [`Request::Relay`].
    pub fn on_relayed(
        &mut self,
        now: Duration,
        stream: &StreamName,
        call: RelayId,
        answer: Result<Relayed, CallError>,
    ) {
        if self.outboxes.get(stream).is_some_and(|outbox| outbox.on_relayed(now, call, answer)) {
            self.events.push_back(ReaderEvent::DataLoss(Loss::Outputs));
        }
        self.note_outbox(stream);
    }

    /// The answer to [`Request::Update`].
    pub fn on_source_updated(
        &mut self,
        now: Duration,
        stream: &StreamName,
        answer: Result<Result<SourceState, Denied>, CallError>,
    ) {
        if let Some(outbox) = self.outboxes.get(stream) {
            outbox.on_updated(now, answer);
        }
        self.note_outbox(stream);
        self.check_end();
    }

    /// Passes on what an outbox has to tell.
    pub(super) fn note_outbox(&mut self, stream: &StreamName) {
        let Some(outbox) = self.outboxes.get(stream) else { return };
        if outbox.take_wants_routing() {
            self.events.push_back(ReaderEvent::WantsRouting(stream.clone()));
        }
        if outbox.take_may_repeat() {
            self.events.push_back(ReaderEvent::DataLoss(Loss::OutputsMayRepeat));
        }
    }
}
