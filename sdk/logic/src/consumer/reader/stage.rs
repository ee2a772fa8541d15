//! What a reader does as a stage: it commits each record's outputs together with the record.
//!
//! Every commit and every update of held keys carries the outputs so far, and one of them is in flight at a time. When one fails,
//! the reader forgets what it has not committed and starts from what Redis has, so no attempt's outputs can be stored twice.

use std::time::Duration;

use rsc_protocol::limits::REDRIVE_SEQUENCE;
use rsc_protocol::shard::{OutboxBatch, Outboxed, Outputs};
use rsc_protocol::{EntryId, GroupOrder, KeyHash, MinReplicas};

use super::state::Reader;
use crate::consumer::outputs::PendingOutputs;
use crate::consumer::types::Output;
use crate::consumer::window::{AckHandle, Buffered};
use crate::limits::{COMMIT_DELAY, OUTPUT_DELAY};

impl Reader {
    /// Makes it a stage. `min_replicas` is that of the stream which it reads.
    #[must_use]
    pub fn as_stage(mut self, min_replicas: MinReplicas) -> Self {
        (self.outputs, self.outboxes.min_replicas) = (Some(PendingOutputs::default()), Some(min_replicas));
        self
    }

    /// Keeps the outputs of a handle whose records are about to be acknowledged.
    pub(super) fn keep_outputs<'a>(
        &mut self,
        now: Duration,
        handle: &AckHandle,
        outputs: impl Iterator<Item = Output<'a>>,
    ) {
        let (Some(pending), Some(first)) = (&mut self.outputs, self.window.first_of(handle)) else { return };
        let held = first.run().filter(|_| handle.has_copies());
        // A held record of this shard's stream must not come from there again, once its queue has ended.
        let is_in_stream = |record: &&Buffered| {
            held.is_none()
                || record.record_id().shard == self.grant.slice.shard && record.id.seq < REDRIVE_SEQUENCE
        };
        pending.add(now, held, self.window.of(handle).filter(is_in_stream).map(|record| record.id), outputs);
    }

    /// Whether no request could commit the handle's records together with their outputs, so that they must come again: too many
    /// outputs wait already, or its record hung and is being set aside.
    pub(super) fn must_drop_outputs(&self, handle: &AckHandle) -> bool {
        let Some(pending) = &self.outputs else { return false };
        let copy = self.window.first_of(handle).filter(|_| handle.has_copies());
        pending.is_overfull() || copy.is_some_and(|copy| self.held.is_first_diverted(copy, &self.window))
    }

    /// Whether the application must wait until outputs have been committed or relayed.
    pub(super) fn is_pushed_back(&self) -> bool {
        self.outputs.as_ref().is_some_and(|pending| pending.is_full() || self.outboxes.is_any_full())
    }

    /// Whether no held key may be retried. Once a shard has finished its generation, the group may go on without notice, and the
    /// key's next owner would not wait for outputs that were committed here after that.
    pub(super) fn must_leave_held_keys(&self) -> bool {
        let may_be_finished = |pending: &PendingOutputs| !pending.has_fetched || self.has_handled_all();
        self.grant.order == GroupOrder::Key
            && self.outputs.as_ref().is_some_and(may_be_finished)
            && !self.held.contains(KeyHash::NO_KEY)
    }

    /// When to commit for the outputs' sake. They wait for others only while more records are being handled.
    pub(super) fn outputs_due(&self) -> Option<Duration> {
        let pending = self.outputs.as_ref()?;
        if pending.owes_commit && self.commits.is_behind(self.window.prefix()) {
            return Some(Duration::ZERO);
        }
        pending.due(match (self.has_read_all(), self.window.undiverted()) {
            _ if self.revoked => Duration::ZERO,
            (true, 0) => Duration::ZERO,
            (true, _) => OUTPUT_DELAY,
            (false, _) => COMMIT_DELAY,
        })
    }

    pub(super) fn is_writing_outputs(&self) -> bool {
        self.outputs.as_ref().is_some_and(|pending| pending.in_flight.is_some())
    }

    /// Whether an update of held keys may be a stage's next request.
    pub(super) fn is_update_next(&self) -> bool {
        self.outputs.as_ref().is_none_or(|pending| {
            pending.in_flight.is_none()
                && !(pending.owes_commit && self.commits.is_behind(self.window.prefix()))
        })
    }

    /// The outputs for a commit `through` an id, or else for an update of `keys`.
    pub(super) fn send_outputs(
        &mut self,
        through: Option<EntryId>,
        keys: impl Iterator<Item = KeyHash>,
    ) -> Option<Outputs> {
        let pending = self.outputs.as_mut()?;
        let request = (self.claims, self.rng.u64(..), self.outboxes.min_replicas?);
        (self.claims, pending.owes_commit) = (self.claims + 1, through.is_none());
        Some(pending.send(request, through.unwrap_or_default(), keys))
    }

    /// The request with outputs has its answer, or has failed.
    pub(super) fn on_outputs_written(&mut self, now: Duration, outboxed: &[Outboxed]) {
        let Some(sent) = self.outputs.as_mut().and_then(|pending| pending.in_flight.take()) else { return };
        for ((stream, records), &Outboxed { after, bytes }) in sent.batches.into_iter().zip(outboxed) {
            self.emitted += records.len() as u64;
            let batch = OutboxBatch { after, token: sent.token, records };
            self.outboxes.open(&self.grant, &stream, &mut self.rng).on_added(now, &batch, bytes);
            self.note_outbox(&stream);
        }
    }

    /// How many outputs it has committed since the last call.
    pub fn take_emitted(&mut self) -> u64 {
        std::mem::take(&mut self.emitted)
    }
}
