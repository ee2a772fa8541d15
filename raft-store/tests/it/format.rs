use std::path::Path;

use openraft::storage::RaftLogStorage;
use rsc_raft_store::{Identity, OpenError};

use crate::store::{Contents, Store, altered, copy, id};

/// Written once by `Store::sample(9)`. Never write it again: a new format gets a fixture of its own.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

#[tokio::test]
async fn a_directory_of_format_1_opens() {
    let dir = copy(Path::new(FORMAT_1));
    let mut store = Store::open(dir.path()).unwrap();
    let (_dir, sample) = Store::sample(9).await;
    let identity = Identity { raft_id: store.identity.get().raft_id, ..sample.identity.clone() };
    assert_eq!(store.contents().await, Contents { identity, ..sample });
    assert_eq!(store.log.read_committed().await.unwrap(), Some(id(1, 5)));
}

#[test]
fn a_later_format_is_named_and_not_called_damage() {
    let later = altered(Path::new(FORMAT_1), Path::new("identity"), |bytes| {
        bytes.truncate(bytes.len() - 4);
        bytes[0] = 2;
        bytes.extend(crc32fast::hash(bytes).to_le_bytes());
    });
    let error = Store::open(later.path()).err().unwrap();
    assert!(
        matches!(error, OpenError::Unusable { .. }) && error.to_string().contains("format version 2"),
        "{error}"
    );
}
