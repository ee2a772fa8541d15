//! The values that a consumer gives to the application.

use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use rsc_logic::consumer::Loss;
use rsc_protocol::shard::{Place, RecordId};
use rsc_protocol::{
    Entry, EntryId, Generation, GrantEpoch, Incarnation, KeyRange, MemberId, PAYLOAD_FIELD, Record, Sequence,
    ShardIndex, ShardKey, StreamName,
};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::emit::Emitted;
use crate::error::{Error, Result};

/// One member's grant of one shard, or of some of its keys.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ShardLease {
    /// Who holds it.
    pub member: MemberId,
    /// The shard.
    pub shard: ShardIndex,
    /// The keys of that shard which it has. Only members of a group ordered by key get less than all.
    pub keys: KeyRange,
    /// The shard's Redis key.
    pub key: ShardKey,
    /// The generation of the stream that it is for. After a reshard every shard is granted anew.
    pub generation: Generation,
    /// See [`Message::fencing_token`].
    pub fencing_token: GrantEpoch,
    /// Tells the group from an earlier one of that name.
    pub group_incarnation: Incarnation,
}

/// Redis lost records of a shard. The consumer goes on with what is left.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("data loss in shard {} (`{}`): {loss}", lease.shard, lease.key)]
#[non_exhaustive]
pub struct DataLoss {
    /// Where it was noticed.
    pub lease: ShardLease,
    /// What is gone.
    pub loss: Loss,
}

/// What the messages that were read under one grant have in common.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) stream: StreamName,
    pub(crate) stream_incarnation: Incarnation,
    pub(crate) lease: ShardLease,
    /// The streams that a stage emits to.
    pub(crate) outputs: Arc<[StreamName]>,
    pub(crate) is_traced: bool,
    /// Cancelled once the shard's reader is revoked or has stopped.
    pub(crate) revoked: CancellationToken,
    /// Weak, so that a message which the application keeps does not keep the reader's buffer.
    pub(crate) reader: Weak<dyn OutcomeSink>,
}

/// Receives the calls of [`Message::dead_letter`] and [`Message::retry_after`].
pub(crate) trait OutcomeSink: Send + Sync {
    fn dead_letter(self: Arc<Self>, message: &Message, reason: &str);
    fn retry_after(self: Arc<Self>, message: &Message, delay: Duration);
    /// Puts an output into its message's trace.
    fn trace_output(&self, _message: &Message, _stream: &StreamName, _output: &mut Record) {}
}

/// A record, and where it came from. Clones share the record.
///
/// [`testing::message`](crate::testing::message) builds one by hand.
#[derive(Debug, Clone)]
pub struct Message {
    pub(crate) entry: Arc<Entry>,
    pub(crate) source: Arc<Source>,
    pub(crate) shard: ShardIndex,
    pub(crate) attempt: u32,
    /// Set in a stage.
    pub(crate) emitted: Option<Arc<Emitted>>,
    /// The sequence of a record that was held. Any other's follows from its grant.
    pub(crate) held_sequence: Option<Arc<Sequence>>,
}

impl Message {
    /// The stream that holds it.
    pub fn stream(&self) -> &StreamName {
        &self.source.stream
    }

    /// The shard that it was stored in.
    pub fn shard(&self) -> ShardIndex {
        self.shard
    }

    /// Its id within that shard. The two together identify a record.
    pub fn id(&self) -> EntryId {
        self.entry.id
    }

    /// A value that rises from each record of a key to the next, also through reshards, and is the same on every delivery.
    /// Store its text beside a key's result, and skip a record whose sequence is not above that: each record then counts once.
    ///
    /// A replay after a seek has the same sequences. A redriven record gets a new one, below those of its key's records that
    /// come after it. Records without a key have distinct sequences, in no useful order.
    pub fn sequence(&self) -> Sequence {
        self.held_sequence.as_deref().copied().unwrap_or_else(|| {
            let record = RecordId { shard: self.shard, id: self.id() };
            Sequence::new(self.source.stream_incarnation, self.generation(), record, Place::Stored)
        })
    }

    /// The key that it was sent with.
    pub fn key(&self) -> Option<&Bytes> {
        self.entry.record.key.as_ref()
    }

    /// The names and values of its fields, in the order sent.
    pub fn fields(&self) -> &[(Bytes, Bytes)] {
        &self.entry.record.fields
    }

    /// The value of the first field called `name`.
    pub fn field(&self, name: impl AsRef<[u8]>) -> Option<&Bytes> {
        self.entry.record.field(name)
    }

    /// The field `payload`, or no bytes if it has none.
    pub fn payload(&self) -> &[u8] {
        self.field(PAYLOAD_FIELD).map_or(&[], |payload| payload)
    }

    /// The payload, parsed as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(self.payload())
    }

    /// The key and the fields together.
    pub fn record(&self) -> &Record {
        &self.entry.record
    }

    /// How often it was delivered, from 1. A new owner counts from 1 again, unless the group is ordered by key or
    /// [`max_attempts`](crate::ConsumerBuilder::max_attempts) is set.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Emits `payload` under `key` to one of the stage's [outputs](crate::ConsumerBuilder::output).
    ///
    /// Nothing is sent yet. If the handler succeeds, all that it emitted is committed together with its acknowledgement, and then
    /// stored exactly once. If it fails, gives the record up or asks for a delay, all of it is dropped.
    pub fn emit(&self, stream: &str, key: impl AsRef<[u8]>, payload: impl Into<Bytes>) -> Result<()> {
        self.emit_record(stream, Record::new(payload).with_key(Bytes::copy_from_slice(key.as_ref())))
    }

    /// [`Self::emit`] for a record, with or without a key.
    pub fn emit_record(&self, stream: &str, mut record: Record) -> Result<()> {
        let place = self.source.outputs.iter().position(|output| output.as_str() == stream);
        let pushed = match place.zip(self.emitted.as_ref()) {
            Some((place, emitted)) => {
                if let Some(sink) = self.source.is_traced.then(|| self.source.reader.upgrade()).flatten() {
                    sink.trace_output(self, &self.source.outputs[place], &mut record);
                }
                emitted.push(place, &record)
            }
            None => Err("it is not among the consumer's outputs; name it with `output`".into()),
        };
        pushed.map_err(|cause| Error::NotEmitted { stream: stream.into(), cause })
    }

    /// Gives the record up: once the handler returns, it becomes a dead letter with `reason` as its error.
    /// A batch's other records succeed or fail as the handler says. Called after that, this does nothing.
    pub fn dead_letter(&self, reason: impl Display) {
        if let Some(sink) = self.source.reader.upgrade() {
            sink.dead_letter(self, &format!("{reason:#}"));
        }
    }

    /// Once the handler returns, the record comes again after `delay`, and no later record of its key comes before. The
    /// delay is cut to 30 days. It counts as a failure only if the handler also returns an error. Called after the handler has
    /// returned, this does nothing.
    ///
    /// In a group ordered by key, only this key waits, and the delay outlives this process. In one ordered by shard, the record
    /// holds up its shard as a failing one does, and a new owner gets it at once.
    pub fn retry_after(&self, delay: Duration) {
        if let Some(sink) = self.source.reader.upgrade() {
            sink.retry_after(self, delay);
        }
    }

    /// Completes once this member is giving up the record's shard, for a handover or a shutdown. A long
    /// handler can then return an error early: that counts toward no attempt limit, and the shard's next owner
    /// gets the record. Cancel-safe.
    pub async fn revoked(&self) {
        self.source.revoked.cancelled().await;
    }

    /// A number that rises whenever this record's key gets a new owner, also on another shard. A store
    /// that refuses a lower token than it has seen for a key is safe from a deposed owner's late write.
    pub fn fencing_token(&self) -> GrantEpoch {
        self.source.lease.fencing_token
    }

    /// The generation of the stream that it is read in.
    pub fn generation(&self) -> Generation {
        self.source.lease.generation
    }

    /// The grant that it was read under. If its key was held through a reshard, that is for another shard than [`Self::shard`].
    pub fn lease(&self) -> &ShardLease {
        &self.source.lease
    }

    /// The member that read it.
    pub fn member(&self) -> &MemberId {
        &self.source.lease.member
    }
}
