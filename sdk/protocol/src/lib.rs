//! What every part of Redis Stream Coordinator agrees on: names, ids, limits and key routing, the
//! messages that clients exchange with the coordinator ([`http`]), and those that clients and the
//! leader exchange with a shard ([`shard`]). Nothing here does I/O.

mod encoded_record;
pub mod http;
mod ids;
pub mod limits;
mod names;
mod record;
pub mod replication;
mod routing;
mod sequence;
mod settings;
pub mod shard;
mod slice;
pub mod varint;

pub use encoded_record::EncodedRecord;
pub use ids::{
    EntryId, Generation, GrantEpoch, Incarnation, InvalidEntryId, ProducerId, ShardIndex, Version,
};
pub use names::{GroupName, InvalidName, MemberId, ProducerName, StreamName, UserName};
pub use record::{
    BATCH_FIELD, Entry, InvalidRecord, KEY_FIELD, PAYLOAD_FIELD, REDRIVE_FIELD, Record, Routable,
    TRACE_FIELDS, TRACEPARENT_FIELD, TRACESTATE_FIELD, key_preview, truncate_text,
};
pub use replication::MinReplicas;
pub use routing::{SLOT_COUNT, ShardKey, SlotMap, shard_for_key, slot_of};
pub use sequence::Sequence;
pub use settings::{
    Autoscale, GroupOrder, InvalidAutoscale, KeyLayout, Overflow, StartFrom, StreamFormat, StreamSettings,
};
pub use slice::{InvalidHash, KeyHash, KeyRange, Slice};
