//! Parses a stream entry as the fetch connection delivers it: one string of raw RESP, without the final CRLF.
//!
//! The last value, usually the payload, keeps the string's buffer. The others are copied out, so that a key which the
//! application holds on to does not keep a payload in memory.

use bytes::{Buf, Bytes};
use rsc_protocol::{Entry, KEY_FIELD, Record};

use crate::batch::field_name;

/// Any entry is a record, whichever program wrote it. The first key field, if any, is its key.
pub(crate) fn parse_entry(mut raw: Bytes) -> Option<Entry> {
    let rest = &mut &raw[..];
    header(rest, b'*').filter(|&items| items == 2)?;
    let id = str::from_utf8(string(rest)?).ok()?.parse().ok()?;
    let items = header(rest, b'*').filter(|&items| items > 0 && items % 2 == 0)?;
    let mut record = Record::default();
    for _ in 1..items / 2 {
        let name = field_name(string(rest)?);
        add_field(&mut record, name, Bytes::copy_from_slice(string(rest)?));
    }
    let name = field_name(string(rest)?);
    let length = header(rest, b'$').filter(|&length| length == rest.len())?;
    raw.advance(raw.len() - length);
    add_field(&mut record, name, raw);
    Some(Entry { id, record })
}

pub(crate) fn add_field(record: &mut Record, name: Bytes, value: Bytes) {
    if record.key.is_none() && name == KEY_FIELD {
        record.key = Some(value);
    } else {
        // Most records have one field, and a first push would make room for four.
        record.fields.reserve_exact(usize::from(record.fields.is_empty()));
        record.fields.push((name, value));
    }
}

fn header(rest: &mut &[u8], kind: u8) -> Option<usize> {
    let (mut number, mut line) = (0usize, rest.strip_prefix(&[kind])?);
    while let [digit @ b'0'..=b'9', more @ ..] = line {
        (number, line) = (number.checked_mul(10)?.checked_add(usize::from(digit - b'0'))?, more);
    }
    *rest = line.strip_prefix(b"\r\n")?;
    Some(number)
}

fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = header(rest, b'$')?;
    let (string, more) = rest.split_at_checked(length)?;
    *rest = more.strip_prefix(b"\r\n")?;
    Some(string)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::ReplyList;

    #[test]
    fn fuzz_a_raw_entry_is_refused_or_is_what_the_redis_crate_makes_of_it() {
        let samples = [
            "*2\r\n$3\r\n5-1\r\n*4\r\n$7\r\nrsc:key\r\n$1\r\nb\r\n$7\r\npayload\r\n$2\r\nhi",
            "*2\r\n$3\r\n5-1\r\n*6\r\n$0\r\n\r\n$2\r\n\r\n\r\n$7\r\nrsc:key\r\n$1\r\nb\r\n$7\r\nrsc:key\r\n$0\r\n",
        ];
        assert!(samples.iter().all(|&sample| parse_entry(sample.into()).is_some()));
        rsc_testkit::fuzz(&samples, |bytes| {
            let Some(entry) = parse_entry(Bytes::copy_from_slice(bytes)) else { return };
            let Ok(list) = redis::parse_redis_value(&[b"*1\r\n", bytes, b"\r\n"].concat()) else { return };
            assert_eq!(ReplyList::of(list).unwrap().entry().unwrap(), entry);
        });
    }
}
