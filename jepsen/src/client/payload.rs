//! A record's payload: its id and a checksum, then any text. So each delivery shows that the bytes are whole.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use crate::history::RecordId;
use crate::limits::LARGE_BYTES;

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

/// Random text that makes a `share` of records large, and nothing for the others.
pub(super) fn padding(rng: &mut Rng, share: f64) -> String {
    let mut text = String::new();
    if rng.f64() < share {
        // The lesser of two draws, so that most are small and the bytes of a run fit in memory.
        let (least, most) = LARGE_BYTES.into_inner();
        let bytes = (least * (most / least).powf(rng.f64().min(rng.f64()))) as usize;
        while text.len() < bytes {
            _ = write!(text, "{:032x}", rng.u128(..));
        }
    }
    text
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
    fn a_share_of_records_is_large_and_some_of_those_have_over_a_mebibyte() {
        let mut rng = Rng::with_seed(1);
        let sizes =
            Vec::from_iter((0..2_000).map(|_| padding(&mut rng, 0.02).len()).filter(|&size| size > 0));
        assert!((20..60).contains(&sizes.len()) && sizes.iter().any(|&size| size > 1 << 20), "{sizes:?}");
        assert!(
            sizes.iter().all(|size| (16 << 10..rsc_protocol::limits::RECORD_BYTES - 1024).contains(size))
        );
        assert!((0..2_000).all(|_| padding(&mut rng, 0.0).is_empty()));
    }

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
