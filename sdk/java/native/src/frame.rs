//! The binary form of what crosses for each record. `rsc.FrameReader` reads it, and `rsc.ProducerRecord` writes a record.
//!
//! Numbers are little-endian. Bytes and text follow their length, of 32 bits, which is -1 for none.

use bytes::{Buf, BufMut, Bytes};
use rsc::{EntryId, Message, Record, ShardIndex, ShardLease};

pub(crate) fn put_bytes(frame: &mut Vec<u8>, bytes: Option<&[u8]>) {
    frame.extend_from_slice(&bytes.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes());
    frame.extend_from_slice(bytes.unwrap_or_default());
}

pub(crate) fn put_text(frame: &mut Vec<u8>, text: &str) {
    put_bytes(frame, Some(text.as_bytes()));
}

/// The key, the number of fields, and each field's name and value.
pub(crate) fn put_record(frame: &mut Vec<u8>, record: &Record) {
    put_bytes(frame, record.key.as_deref());
    frame.put_u32_le(record.fields.len() as u32);
    for (name, value) in &record.fields {
        put_bytes(frame, Some(name));
        put_bytes(frame, Some(value));
    }
}

pub(crate) fn record(mut frame: Bytes) -> Record {
    fn bytes(frame: &mut Bytes) -> Option<Bytes> {
        usize::try_from(frame.get_i32_le()).ok().map(|length| frame.split_to(length))
    }
    let key = bytes(&mut frame);
    let fields = (0..frame.get_u32_le())
        .map(|_| (bytes(&mut frame).unwrap_or_default(), bytes(&mut frame).unwrap_or_default()))
        .collect();
    Record { key, fields }
}

pub(crate) fn put_place(frame: &mut Vec<u8>, shard: ShardIndex, id: EntryId) {
    frame.put_u32_le(shard.0);
    frame.put_u64_le(id.ms);
    frame.put_u64_le(id.seq);
}

pub(crate) fn put_lease(frame: &mut Vec<u8>, lease: &ShardLease) {
    put_text(frame, lease.member.as_str());
    [lease.shard.0, lease.keys.first().into(), lease.keys.last().into()]
        .into_iter()
        .for_each(|it| frame.put_u32_le(it));
    frame.put_u64_le(lease.generation.0);
    frame.put_u64_le(lease.fencing_token.0);
}

/// Their number, and then each one's place, attempt, the parts of its sequence, and its record.
pub(crate) fn put_messages(frame: &mut Vec<u8>, messages: &[Message]) {
    // A guess that saves a large batch from being copied as the frame grows.
    frame.reserve(messages.iter().map(|it| it.record().size() + 128).sum());
    frame.put_u32_le(messages.len() as u32);
    for message in messages {
        put_place(frame, message.shard(), message.id());
        frame.put_u32_le(message.attempt());
        message.sequence().to_parts().into_iter().for_each(|part| frame.put_u64_le(part));
        put_record(frame, message.record());
    }
}
