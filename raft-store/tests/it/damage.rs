//! A damaged directory is refused, each time. It may open only if all that it acknowledged is still there.

use std::fs;
use std::path::Path;

use openraft::storage::RaftLogStorage;
use rsc_raft_store::{OpenError, Vote};
use tempfile::TempDir;

use crate::store::{Contents, Store, altered, command, copy, files, id, log_files};

/// Whether the directory was refused.
async fn refused_or_intact(dir: &Path, expected: &Contents, what: &str) -> bool {
    match Store::open(dir) {
        Ok(mut store) => {
            assert_eq!(store.contents().await, *expected, "{what}");
            false
        }
        Err(error) => {
            assert!(matches!(error, OpenError::Damaged { .. }), "{what}: {error}");
            assert_damaged(dir, what);
            true
        }
    }
}

#[track_caller]
fn assert_damaged(dir: &Path, what: &str) {
    match Store::open(dir) {
        Err(OpenError::Damaged { .. }) => {}
        Err(error) => panic!("{what}: {error}"),
        Ok(_) => panic!("{what}: it opened"),
    }
}

#[tokio::test]
async fn a_flipped_bit_in_any_file_is_found_or_harmless() {
    // sled keeps a small value in its log, and a large one in a file of its own.
    for size in [9, 20_000] {
        let (dir, contents) = Store::sample(size).await;
        let mut random = fastrand::Rng::with_seed(size as u64);
        let mut refusals = 0;
        for file in files(dir.path()) {
            let bytes = fs::read(dir.path().join(&file)).unwrap();
            let used = bytes.iter().rposition(|&byte| byte != 0).unwrap();
            for _ in 0..if file.starts_with("log") { 40 } else { 12 } {
                let (at, bit) = (random.usize(..=used), random.u8(..8));
                let flipped = altered(dir.path(), &file, |bytes| bytes[at] ^= 1 << bit);
                let what = format!("bit {bit} of byte {at} of {file:?}");
                refusals += usize::from(refused_or_intact(flipped.path(), &contents, &what).await);
            }
        }
        assert!(refusals > 60, "only {refusals} flips hit anything");
    }
}

#[tokio::test]
async fn a_file_that_is_cut_or_missing_is_found_or_harmless() {
    let (dir, contents) = Store::sample(20_000).await;
    for file in files(dir.path()) {
        for keep in [0.0, 0.5, 0.99] {
            let cut =
                altered(dir.path(), &file, |bytes| bytes.truncate((bytes.len() as f64 * keep) as usize));
            refused_or_intact(cut.path(), &contents, &format!("{keep} of {file:?}")).await;
        }
        let without = copy(dir.path());
        fs::remove_file(without.path().join(&file)).unwrap();
        refused_or_intact(without.path(), &contents, &format!("no {file:?}")).await;
    }
    for part in ["log", "snapshots"] {
        let without = copy(dir.path());
        fs::remove_dir_all(without.path().join(part)).unwrap();
        assert_damaged(without.path(), part);
    }
}

#[tokio::test]
async fn a_log_that_lost_synced_bytes_is_not_taken_for_a_torn_write() {
    let (dir, _) = Store::sample(9).await;
    let file = log_files(dir.path()).pop().unwrap();
    for length in (0..fs::read(dir.path().join(&file)).unwrap().len()).rev().step_by(7) {
        let cut = altered(dir.path(), &file, |bytes| bytes.truncate(length));
        // The first attempt tidies the end of the log, which must not fool the second.
        assert_damaged(cut.path(), &format!("cut to {length}"));
        assert_damaged(cut.path(), &format!("cut to {length}, again"));
    }
}

#[tokio::test]
async fn a_lost_vote_is_found() {
    let (dir, _) = Store::sample(9).await;
    Store::open(dir.path()).unwrap().log.save_vote(&Vote::new(2, 5)).await.unwrap();
    let cut =
        altered(dir.path(), &log_files(dir.path()).pop().unwrap(), |bytes| bytes.truncate(bytes.len() - 1));
    assert!(Store::open(cut.path()).err().unwrap().to_string().contains("lost a vote"));
}

#[tokio::test]
async fn a_lost_truncation_does_not_pass_for_the_entries_after_it() {
    let (dir, _) = Store::sample(9).await;
    let file = log_files(dir.path()).pop().unwrap();
    let length = fs::read(dir.path().join(&file)).unwrap().len();
    let mut store = Store::open(dir.path()).unwrap();
    store.log.truncate_after(Some(id(1, 5))).await.unwrap();
    store.append(vec![command(2, 6, 9)]).await;
    assert_damaged(altered(dir.path(), &file, |bytes| bytes.truncate(length)).path(), "a longer, older log");
}

#[tokio::test]
async fn any_missing_log_file_is_found() {
    let dir = TempDir::new().unwrap();
    Store::open(dir.path()).unwrap().append((0..5).map(|index| command(1, index, 600_000)).collect()).await;
    assert_eq!(log_files(dir.path()).len(), 3);
    for file in log_files(dir.path()) {
        let without = copy(dir.path());
        fs::remove_file(without.path().join(&file)).unwrap();
        assert_damaged(without.path(), &format!("no {file:?}"));
    }
}

#[tokio::test]
async fn a_log_purged_past_its_snapshot_is_found() {
    let (dir, _) = Store::sample(9).await;
    Store::open(dir.path()).unwrap().log.purge(id(1, 5)).await.unwrap();
    assert!(Store::open(dir.path()).err().unwrap().to_string().contains("no snapshot covers"));
}

#[tokio::test]
async fn a_part_of_another_directory_is_found() {
    let ((dir, _), (other, _)) = (Store::sample(9).await, Store::sample(9).await);
    for part in ["identity", "synced", "log", "snapshots"] {
        let (mixed, donor) = (copy(dir.path()), copy(other.path()));
        fs::rename(mixed.path().join(part), mixed.path().join("aside")).unwrap();
        fs::rename(donor.path().join(part), mixed.path().join(part)).unwrap();
        assert_damaged(mixed.path(), part);
    }
}
