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

/// The text of an import's lines and of a stage's outputs.
pub(super) const PIPELINE: &str = "pipeline";

/// Stands for a damaged payload. No producer has this process number, so the checkers see a record that nobody sent.
pub(super) const NOBODYS: RecordId = RecordId(0, 0);

/// Whether it is a whole line or output. Those have no receipt, so exactly-once alone judges them.
pub(crate) fn is_of_pipeline(payload: &[u8]) -> bool {
    payload.ends_with(PIPELINE.as_bytes()) && read(payload).is_some()
}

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
