//! The body of a held record: its names and values as one MessagePack array of strings.
//!
//! That is the form of a dead letter's record, so a script makes a letter of it without reading it. The strings hold any
//! bytes, as Lua's `cmsgpack` knows no binary type.

use bytes::Bytes;
use rsc_protocol::Record;

use crate::raw_entry::add_field;

pub(crate) fn encode<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let parts = Vec::from_iter(fields.flat_map(|(name, value)| [name, value]));
    let mut body = rmp::encode::ByteBuf::with_capacity(parts.iter().map(|part| part.len() + 5).sum());
    // Redis holds no value of 4 GiB, and writing to memory cannot fail.
    let _ = rmp::encode::write_array_len(&mut body, parts.len() as u32);
    for part in parts {
        let _ = rmp::encode::write_str_len(&mut body, part.len() as u32);
        body.as_mut_vec().extend_from_slice(part);
    }
    body.into_vec()
}

/// The record's parts are copies, so none keeps another in memory.
pub(crate) fn decode(mut body: &[u8]) -> Option<Record> {
    let parts = rmp::decode::read_array_len(&mut body).ok().filter(|parts| parts % 2 == 0)?;
    let mut part = || {
        let length = rmp::decode::read_str_len(&mut body).ok()?;
        body.split_off(..length as usize).map(Bytes::copy_from_slice)
    };
    let mut record = Record::default();
    for _ in 0..parts / 2 {
        add_field(&mut record, part()?, part()?);
    }
    body.is_empty().then_some(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_body_is_refused_or_holds_no_more_than_its_bytes() {
        let value = [0xff; 300];
        let body = encode([(&b"rsc:key"[..], &b""[..]), (b"payload", &value)].into_iter());
        assert_eq!(decode(&body), Some(Record::new(value.to_vec()).with_key("")));
        assert_eq!(decode(&body[..body.len() - 1]), None);
        rsc_testkit::fuzz(&[body], |body| assert!(decode(body).is_none_or(|it| it.size() < body.len())));
    }
}
