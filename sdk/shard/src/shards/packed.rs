//! Reads an entry that the fetch lane has packed into one string: its RESP, less the last line end.
//!
//! The last value, which is the payload as a rule, keeps the string's buffer. The others are copied out of it, so that
//! a key which the application holds on to does not keep a payload in memory.

use bytes::{Buf, Bytes};
use rsc_protocol::{Entry, KEY_FIELD, PAYLOAD_FIELD, Record};

/// Whoever wrote the entry, it is a record: the first key field is its key, if any.
pub(super) fn unpack(mut packed: Bytes) -> Option<Entry> {
    let rest = &mut &packed[..];
    header(rest, b'*').filter(|&items| items == 2)?;
    let id = str::from_utf8(string(rest)?).ok()?.parse().ok()?;
    let items = header(rest, b'*').filter(|&items| items > 0 && items % 2 == 0)?;
    let mut record = Record::default();
    for _ in 1..items / 2 {
        let name = name(string(rest)?);
        add(&mut record, name, Bytes::copy_from_slice(string(rest)?));
    }
    let name = name(string(rest)?);
    let length = header(rest, b'$').filter(|&length| length == rest.len())?;
    packed.advance(packed.len() - length);
    add(&mut record, name, packed);
    Some(Entry { id, record })
}

pub(super) fn add(record: &mut Record, name: Bytes, value: Bytes) {
    if record.key.is_none() && name == KEY_FIELD {
        record.key = Some(value);
    } else {
        // Most records have one field, and a first push would make room for four.
        record.fields.reserve_exact(usize::from(record.fields.is_empty()));
        record.fields.push((name, value));
    }
}

fn name(bytes: &[u8]) -> Bytes {
    let usual = [KEY_FIELD, PAYLOAD_FIELD].into_iter().find(|name| name.as_bytes() == bytes);
    usual.map_or_else(|| Bytes::copy_from_slice(bytes), Bytes::from)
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
    use super::super::row::Row;
    use super::*;

    #[test]
    fn fuzz_a_packed_entry_is_refused_or_is_what_the_client_library_makes_of_it() {
        let samples = [
            "*2\r\n$3\r\n5-1\r\n*4\r\n$7\r\nrsc:key\r\n$1\r\nb\r\n$7\r\npayload\r\n$2\r\nhi",
            "*2\r\n$3\r\n5-1\r\n*6\r\n$0\r\n\r\n$2\r\n\r\n\r\n$7\r\nrsc:key\r\n$1\r\nb\r\n$7\r\nrsc:key\r\n$0\r\n",
        ];
        assert!(samples.iter().all(|&sample| unpack(sample.into()).is_some()));
        rsc_testkit::fuzz(&samples, |bytes| {
            let Some(entry) = unpack(Bytes::copy_from_slice(bytes)) else { return };
            let Ok(list) = redis::parse_redis_value(&[b"*1\r\n", bytes, b"\r\n"].concat()) else { return };
            assert_eq!(Row::of(list).unwrap().entry().unwrap(), entry);
        });
    }
}
