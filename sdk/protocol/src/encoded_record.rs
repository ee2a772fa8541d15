//! A record in the form in which it waits to be appended.
//!
//! A [`Record`] has three allocations or more, which a producer's tasks would read and free long after they have left
//! the cache, often on another core. Encoding copies it into one run of bytes, so its sender can free it at once. The
//! bytes are those of a record with its names in a batch's body, which `rsc-shard`'s `batch.rs` describes.

use std::cell::RefCell;

use bytes::{BufMut, Bytes, BytesMut};

use crate::limits::{RECORD_BYTES, RECORD_FIELDS, SHARED_VALUE_BYTES};
use crate::record::{InvalidRecord, KEY_FIELD, Record, Routable};
use crate::varint::{number, number_bytes, put_number, put_string, string};

thread_local! {
    /// The rest of the block that this thread's small records share.
    static BLOCK: RefCell<BytesMut> = RefCell::default();
}

/// A valid record, ready to be appended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EncodedRecord {
    bytes: Bytes,
    size: u32,
    values_at: u32,
}

impl EncodedRecord {
    /// Encodes a record that a producer may send. A small one shares an allocation with others, if it `may_keep` that
    /// many bytes in memory.
    pub fn new(record: &Record, may_keep: usize) -> Result<Self, InvalidRecord> {
        record.validate().map(|()| Self::of_valid(record, may_keep))
    }

    /// [`Self::new`] for a dead letter that is appended again.
    pub fn redriven(record: &Record) -> Result<Self, InvalidRecord> {
        record.validate_redriven().map(|()| Self::of_valid(record, usize::MAX))
    }

    fn of_valid(record: &Record, may_keep: usize) -> Self {
        let (key_number, size) = (record.key.as_ref().map_or(0, |key| key.len() + 1), record.size());
        let lengths =
            record.fields.iter().map(|(name, value)| number_bytes(name.len()) + number_bytes(value.len()));
        let length =
            number_bytes(key_number) + number_bytes(record.fields.len()) + lengths.sum::<usize>() + size;
        let write = |block: &mut BytesMut| {
            put_number(block, key_number);
            block.put_slice(record.key.as_deref().unwrap_or_default());
            put_number(block, record.fields.len());
            record.fields.iter().for_each(|(name, _)| put_string(block, name));
            let values_at = block.len() as u32;
            record.fields.iter().for_each(|(_, value)| put_string(block, value));
            values_at
        };
        let shared = (length <= SHARED_VALUE_BYTES / 3 && may_keep >= SHARED_VALUE_BYTES).then(|| {
            BLOCK.try_with(|block| {
                let block = &mut *block.borrow_mut();
                if block.capacity() < length {
                    *block = BytesMut::with_capacity(SHARED_VALUE_BYTES);
                }
                (write(block), block.split())
            })
        });
        let (values_at, bytes) = shared.and_then(Result::ok).unwrap_or_else(|| {
            let mut own = BytesMut::with_capacity(length);
            (write(&mut own), own)
        });
        Self { bytes: bytes.freeze(), size: size as u32, values_at }
    }

    /// Takes the record that `bytes` begin with, if they begin with the [`Self::as_bytes`] of one.
    pub fn split_from(bytes: &mut Bytes) -> Option<Self> {
        let mut rest = &bytes[..];
        let mut size = number(&mut rest)?.saturating_sub(1);
        rest.split_off(..size)?;
        let width = number(&mut rest).filter(|width| (1..=RECORD_FIELDS).contains(width))?;
        let mut skip_strings = || {
            (0..width).try_for_each(|_| string(&mut rest).map(|string| size += string.len()))?;
            Some(bytes.len() - rest.len())
        };
        let (values_at, length) = (skip_strings()?, skip_strings()?);
        (size <= RECORD_BYTES).then(|| Self {
            bytes: bytes.split_to(length),
            size: size as u32,
            values_at: values_at as u32,
        })
    }

    /// All its bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The record that it encodes.
    pub fn decode(&self) -> Record {
        let mut fields = self.entry_names().zip(self.entry_values());
        let shared = |part| self.bytes.slice_ref(part);
        let key = self.key().and_then(|_| fields.next()).map(|(_, key)| shared(key));
        Record { key, fields: fields.map(|(name, value)| (shared(name), shared(value))).collect() }
    }

    /// Its bytes for the key, for the number and names of its fields, and for their values.
    #[inline]
    pub fn parts(&self) -> [&[u8]; 3] {
        let (head, values) = self.bytes.split_at(self.values_at as usize);
        let mut rest = head;
        let key_bytes = number(&mut rest).unwrap_or_default().saturating_sub(1);
        let (key, names) = head.split_at(head.len() - rest.len() + key_bytes);
        [key, names, values]
    }

    /// The number of its fields.
    #[inline]
    pub fn width(&self) -> usize {
        number(&mut self.parts()[1]).unwrap_or_default()
    }

    /// Whether their plain entries have the same field names.
    #[inline]
    pub fn has_names_of(&self, other: &Self) -> bool {
        self.key().is_some() == other.key().is_some() && self.parts()[1] == other.parts()[1]
    }

    /// The field names of its plain entry.
    #[inline]
    pub fn entry_names(&self) -> impl Iterator<Item = &[u8]> {
        let mut names = self.parts()[1];
        _ = number(&mut names);
        self.key().map(|_| KEY_FIELD.as_bytes()).into_iter().chain(strings(names))
    }

    /// The values of its plain entry.
    #[inline]
    pub fn entry_values(&self) -> impl Iterator<Item = &[u8]> {
        self.key().into_iter().chain(strings(&self.bytes[self.values_at as usize..]))
    }
}

#[inline]
fn strings(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || string(&mut rest))
}

impl Routable for EncodedRecord {
    #[inline]
    fn key(&self) -> Option<&[u8]> {
        let mut rest = &self.bytes[..];
        let length = number(&mut rest)?.checked_sub(1)?;
        rest.get(..length)
    }

    #[inline]
    fn size(&self) -> usize {
        self.size as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_key_the_size_and_the_entry_of_its_record_wherever_it_is_kept() {
        let bytes = |length| Bytes::from(vec![0x80; length]);
        for length in [0, 1, 126, 127, 128, 16_384, 2 << 20] {
            let keyless = Record::new(bytes(length)).with_field(bytes(length), "");
            for record in [keyless.clone(), keyless.with_key(bytes(length))] {
                for may_keep in [0, usize::MAX] {
                    let encoded = EncodedRecord::new(&record, may_keep).unwrap();
                    assert!(encoded.key() == record.key.as_deref() && encoded.size() == record.size());
                    assert!(encoded.decode() == record, "{length}");
                    let mut stored = Bytes::from([encoded.as_bytes(), b"rest"].concat());
                    assert!(EncodedRecord::split_from(&mut stored.slice(..stored.len() - 5)).is_none());
                    assert!(
                        EncodedRecord::split_from(&mut stored).as_ref() == Some(&encoded) && stored == "rest"
                    );
                    assert_eq!(encoded.width(), 2);
                }
            }
        }
        assert_eq!(EncodedRecord::new(&Record::default(), 0), Err(InvalidRecord::NoFields));
    }

    #[test]
    fn small_records_share_memory_only_if_they_may_keep_it() {
        for (may_keep, shares) in [(SHARED_VALUE_BYTES - 1, false), (SHARED_VALUE_BYTES, true)] {
            let encoded = EncodedRecord::new(&Record::new("a"), may_keep).unwrap();
            assert_eq!(!encoded.bytes.is_unique(), shares);
        }
    }
}
