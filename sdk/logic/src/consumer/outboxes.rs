//! The outboxes that a reader relays: those that it adds to, and those that its claim found.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::shard::{Grant, SourceName, SourceRef};
use rsc_protocol::{MinReplicas, StreamName};

use crate::producer::Cause;
use crate::source::{Outbox, Request};

#[derive(Debug, Default)]
pub(super) struct Outboxes {
    by_stream: BTreeMap<StreamName, Outbox>,
    /// That of the stream which the reader reads. Nothing is relayed until it is known.
    pub(super) min_replicas: Option<MinReplicas>,
    /// When a handover stops waiting for the relay.
    pub(super) release_at: Option<Duration>,
    pub(super) release_wait: Option<Duration>,
    pub(super) is_overdue: bool,
}

impl Outboxes {
    pub(super) fn is_empty(&self) -> bool {
        self.by_stream.is_empty()
    }

    pub(super) fn get(&mut self, stream: &StreamName) -> Option<&mut Outbox> {
        self.by_stream.get_mut(stream)
    }

    pub(super) fn open(
        &mut self,
        grant: &Grant,
        stream: &StreamName,
        rng: &mut fastrand::Rng,
    ) -> &mut Outbox {
        self.by_stream.entry(stream.clone()).or_insert_with(|| {
            let name = SourceName::Outbox { group: grant.group_incarnation, stream: stream.clone() };
            Outbox::new(SourceRef { shard: grant.shard.clone(), name }, stream.clone(), rng.u64(..))
        })
    }

    pub(super) fn are_relayed(&self) -> bool {
        self.by_stream.values().all(Outbox::is_relayed)
    }

    pub(super) fn is_any_full(&self) -> bool {
        self.by_stream.values().any(Outbox::is_full)
    }

    /// The stream that has been blocked for longest, since when, and why.
    pub(super) fn blocker(&self) -> Option<(&StreamName, Duration, Cause)> {
        let blocked = self.by_stream.iter().filter_map(|(stream, outbox)| Some((stream, outbox.blocker()?)));
        blocked.map(|(stream, (since, cause))| (stream, since, cause)).min_by_key(|(_, since, _)| *since)
    }

    pub(super) fn due(&self, is_urgent: bool) -> Option<Duration> {
        let requests = self.by_stream.values().filter_map(|outbox| outbox.due(is_urgent));
        let release = self.release_at.filter(|_| !self.is_overdue);
        requests.filter(|_| self.min_replicas.is_some()).chain(release).min()
    }

    pub(super) fn poll(&mut self, now: Duration, is_urgent: bool) -> Option<(StreamName, Request)> {
        let min_replicas = self.min_replicas?;
        let mut outboxes = self.by_stream.iter_mut();
        outboxes
            .find_map(|(stream, outbox)| Some((outbox.poll(now, is_urgent, min_replicas)?, stream)))
            .map(|(request, stream)| (stream.clone(), request))
    }
}
