//! A record's payload: its id and a checksum, then any text. So each delivery shows that the bytes are whole.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::history::RecordId;

/// Writer and reader are one build, so they hash alike.
fn checksum(id: RecordId, text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (id, text).hash(&mut hasher);
    hasher.finish()
}

/// The text of the records of a backlog.
pub(super) const BACKLOG: &str = "backlog";

pub(super) fn write(id: RecordId, text: &str) -> Vec<u8> {
    format!("{} {} {} {text}", id.0, id.1, checksum(id, text)).into_bytes()
}

/// `None` if no producer of this run wrote these bytes.
pub(crate) fn read(payload: &[u8]) -> Option<RecordId> {
    let mut words = str::from_utf8(payload).ok()?.splitn(4, ' ');
    let id = RecordId(words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    (words.next()?.parse() == Ok(checksum(id, words.next()?))).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_with_any_byte_changed_is_nobodys_record() {
        let (id, text) = (RecordId(3, 14), r#"{"origin": "Zürich"}"#);
        assert_eq!([read(&write(id, text)), read(&write(id, ""))], [Some(id); 2]);
        for at in 0..write(id, text).len() {
            let mut payload = write(id, text);
            payload[at] ^= 1;
            assert_eq!(read(&payload), None);
        }
    }
}
