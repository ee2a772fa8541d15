//! How a guard keeps a source's marks, its route and an outbox's records.
//!
//! Scripts never look into a route or records. Each is a format number, its contents, and the CRC-32 of both with the
//! lowest byte first. A route's contents are MessagePack, with each struct as an array. Records follow each other, as
//! [`EncodedRecord::as_bytes`] gives them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use rsc_protocol::EncodedRecord;
use rsc_protocol::shard::{Mark, Route};
use rsc_redis::{Error, ErrorKind};

use crate::reply::{ReplyList, malformed};

const FORMAT: u8 = 1;
const CHECKSUM_BYTES: usize = 4;

/// A mark as the scripts take it.
pub(crate) struct MarkText(pub(crate) Mark);

impl fmt::Display for MarkText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:016x}", self.0.number, self.0.token)
    }
}

pub(crate) fn take_mark(items: &mut ReplyList) -> Result<Mark, Error> {
    let parse = |text: &[u8]| {
        let (number, token) = str::from_utf8(text).ok()?.split_once(' ')?;
        Some(Mark { number: number.parse().ok()?, token: u64::from_str_radix(token, 16).ok()? })
    };
    parse(&items.bytes()?).ok_or_else(|| malformed("a mark"))
}

pub(crate) fn encode_route(route: &Route) -> Vec<u8> {
    let mut stored = vec![FORMAT];
    rmp_serde::encode::write(&mut stored, route).expect("a route is plain data");
    with_checksum(stored)
}

pub(crate) fn decode_route(stored: Bytes) -> Result<Route, Error> {
    rmp_serde::from_slice(&contents(stored)?).map_err(|_| damaged())
}

/// `bytes` is the length of all records.
pub(crate) fn encode_records(records: &[EncodedRecord], bytes: usize) -> Vec<u8> {
    let mut stored = Vec::with_capacity(1 + bytes + CHECKSUM_BYTES);
    stored.push(FORMAT);
    records.iter().for_each(|record| stored.extend_from_slice(record.as_bytes()));
    with_checksum(stored)
}

/// The records share the memory of `stored`.
pub(crate) fn decode_records(stored: Bytes, count: u64) -> Result<Arc<[EncodedRecord]>, Error> {
    let mut rest = contents(stored)?;
    let records: Arc<[_]> = std::iter::from_fn(|| EncodedRecord::split_from(&mut rest)).collect();
    if rest.is_empty() && records.len() as u64 == count { Ok(records) } else { Err(damaged()) }
}

fn with_checksum(mut stored: Vec<u8>) -> Vec<u8> {
    stored.extend_from_slice(&crc32fast::hash(&stored).to_le_bytes());
    stored
}

fn contents(stored: Bytes) -> Result<Bytes, Error> {
    let (checked, checksum) = stored.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(damaged)?;
    match checked {
        _ if crc32fast::hash(checked).to_le_bytes() != *checksum => Err(damaged()),
        [FORMAT, rest @ ..] => Ok(stored.slice_ref(rest)),
        [] | [0, ..] => Err(damaged()),
        [format, ..] => {
            let problem =
                format_args!("it has the format {format}, of a newer release; upgrade this program");
            Err(Error::new(ErrorKind::Unsupported, problem).after_sending())
        }
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Unexpected, "it is damaged").after_sending()
}

#[cfg(test)]
mod tests {
    use rsc_protocol::Record;

    use super::*;

    #[test]
    fn fuzz_any_contents_are_an_error_or_are_read_whole() {
        let records = [Record::new("a").with_key("k"), Record::default().with_field("x", "")];
        let records = records.map(|record| EncodedRecord::new(&record, 0).unwrap());
        rsc_testkit::fuzz(&[[records[0].as_bytes(), records[1].as_bytes()].concat()], |bytes| {
            let stored = Bytes::from(with_checksum([&[FORMAT], bytes].concat()));
            _ = decode_route(stored.clone());
            if let Ok(read) = decode_records(stored.clone(), 2) {
                assert!(read.iter().all(|record| !record.decode().fields.is_empty()));
                assert_eq!(encode_records(&read, 0), stored);
            }
        });
    }
}
