//! Turns stream entries into records: a plain entry is one, and a packed batch is many.
//!
//! A batch is an entry with just the fields [`BATCH_FIELD`] and [`DATA_FIELD`], under the id of its last record.
//! `batch.lua` reads the header by the same rule.

use bytes::Bytes;
use rsc_protocol::limits::PACKED_RECORDS;
use rsc_protocol::{BATCH_FIELD, Entry, EntryId};

use crate::batch::{self, BatchError};
use crate::limits::PACKED_SEQUENCES;

const DATA_FIELD: &str = "rsc:data";

/// An entry that has the fields of a batch.
#[derive(Debug)]
pub(crate) struct Batch<'a> {
    last: EntryId,
    /// None if the header is damaged. The scripts then count the entry as one record.
    records: Option<usize>,
    data: &'a Bytes,
}

impl<'a> Batch<'a> {
    pub(crate) fn of(entry: &'a Entry) -> Option<Self> {
        let (None, [(name, header), (data_name, data)]) = (&entry.record.key, &entry.record.fields[..])
        else {
            return None;
        };
        (name == BATCH_FIELD && data_name == DATA_FIELD).then(|| {
            let records = parse_header(header).filter(|&records| {
                (2..=PACKED_RECORDS).contains(&records)
                    && (records as u64 - 1..PACKED_SEQUENCES).contains(&entry.id.seq)
            });
            Self { last: entry.id, records, data }
        })
    }

    /// The id of its first record after `after`, which must be below its last.
    pub(crate) fn first_after(&self, after: EntryId) -> EntryId {
        let first = EntryId { seq: self.last.seq - (self.records.unwrap_or(1) as u64 - 1), ..self.last };
        if after < first { first } else { after.plus(1) }
    }

    /// What tells it from another batch under the same id.
    pub(crate) fn checksum(&self) -> &'a [u8] {
        &self.data[..self.data.len().min(4)]
    }

    /// Adds its records after `after`, which must be below its last, to `entries`. After an error it has added none.
    pub(crate) fn unpack(&self, after: EntryId, entries: &mut Vec<Entry>) -> Result<(), BatchError> {
        let records = self.records.ok_or(BatchError::Malformed)?;
        let (mut id, before) = (self.first_after(after), entries.len());
        let wanted = (self.last.seq - id.seq + 1) as usize;
        entries.reserve(wanted);
        batch::decode(self.data, records, records - wanted, |record| {
            entries.push(Entry { id, record });
            id = id.plus(1);
        })
        .inspect_err(|_| entries.truncate(before))
    }
}

/// The first of the header's three numbers.
fn parse_header(header: &[u8]) -> Option<usize> {
    let words = Vec::from_iter(str::from_utf8(header).ok()?.split(' '));
    let is_number = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    words[0].parse().ok().filter(|_| words.len() == 3 && words.iter().all(is_number))
}
