use std::fs;

use openraft::RaftLogReader;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use rsc_raft_store::{BATCH_BYTES, Payload, SnapshotMeta, Vote};
use tempfile::TempDir;

use crate::store::{Store, altered, command, copy, files, id, log_files};

#[tokio::test]
async fn a_kill_after_any_acknowledgement_loses_nothing() {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let assert_kept = async |store: &mut Store| {
        let left = copy(dir.path());
        assert_eq!(Store::open(left.path()).unwrap().contents().await, store.contents().await);
    };

    store.log.save_vote(&Vote::new(3, 77)).await.unwrap();
    assert_kept(&mut store).await;
    store.append((0..4).map(|index| command(1, index, 9)).chain([command(3, 4, 9)]).collect()).await;
    assert_kept(&mut store).await;
    store.log.truncate_after(Some(id(1, 2))).await.unwrap();
    assert_kept(&mut store).await;
    store.append(vec![command(2, 3, 9)]).await;
    assert_kept(&mut store).await;
    store.snapshot_after((0..3).map(|index| command(1, index, 9)).collect()).await;
    store.log.purge(id(1, 2)).await.unwrap();
    assert_kept(&mut store).await;

    let meta = SnapshotMeta { last_log_id: Some(id(3, 50)), ..SnapshotMeta::default() };
    store.replica.install_snapshot(&meta, Payload("from the leader".into())).await.unwrap();
    assert_kept(&mut store).await;
    store.log.purge(id(3, 50)).await.unwrap();
    store.append(vec![command(3, 51, 9)]).await;
    assert_kept(&mut store).await;
}

/// Power fails during an append: the watermark is still the old one, and the log has any part of the new record.
#[tokio::test]
async fn a_torn_last_write_is_dropped_and_the_log_goes_on() {
    let (dir, before) = Store::sample(9).await;
    let file = log_files(dir.path()).pop().unwrap();
    let (watermark, start) =
        (fs::read(dir.path().join("synced")).unwrap(), fs::read(dir.path().join(&file)).unwrap().len());
    Store::open(dir.path()).unwrap().append(vec![command(1, 8, 9)]).await;
    fs::write(dir.path().join("synced"), watermark).unwrap();
    let end = fs::read(dir.path().join(&file)).unwrap().len();

    let cuts =
        (start..end).step_by(3).map(|length| altered(dir.path(), &file, |bytes| bytes.truncate(length)));
    for torn in cuts.chain([altered(dir.path(), &file, |bytes| bytes[start..].fill(0))]) {
        let mut store = Store::open(torn.path()).unwrap();
        assert_eq!(store.contents().await, before);
        store.append(vec![command(2, 8, 9)]).await;
        drop(store);
        assert_eq!(
            Store::open(torn.path()).unwrap().contents().await.entries.last(),
            Some(&command(2, 8, 9))
        );
    }
    // The write may also have arrived whole.
    assert_eq!(Store::open(dir.path()).unwrap().contents().await.entries.len(), before.entries.len() + 1);
}

#[tokio::test]
async fn a_snapshot_that_was_not_finished_leaves_the_last_one() {
    let (dir, before) = Store::sample(9).await;
    let unfinished = dir.path().join("snapshots/8");
    fs::create_dir(&unfinished).unwrap();
    fs::write(unfinished.join("db"), "torn").unwrap();
    assert_eq!(Store::open(dir.path()).unwrap().contents().await, before);
    assert!(!unfinished.exists());
}

#[tokio::test]
async fn a_snapshot_that_finishes_late_does_not_replace_a_newer_one() {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let mut late = store.replica.get_snapshot_builder().await;
    store.snapshot_after(vec![command(1, 0, 9)]).await;
    openraft::RaftSnapshotBuilder::build_snapshot(&mut late).await.unwrap();
    assert_eq!(store.contents().await.snapshot.unwrap().0.last_log_id, Some(id(1, 0)));
}

#[tokio::test]
async fn the_directory_levels_off_as_the_log_is_purged() {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    for round in 0..20 {
        store.append((0..100).map(|n| command(1, round * 100 + n, 10_000)).collect()).await;
        store.snapshot_after(vec![command(1, round * 100 + 99, 1)]).await;
        store.log.purge(id(1, round * 100 + 50)).await.unwrap();
    }
    let before = store.contents().await;
    drop(store);
    let bytes: u64 =
        files(dir.path()).iter().map(|file| dir.path().join(file).metadata().unwrap().len()).sum();
    assert!(bytes < 3 << 20, "{bytes} of 20 MB are left");
    assert_eq!(Store::open(dir.path()).unwrap().contents().await, before);
}

#[tokio::test]
async fn a_batch_is_capped_in_bytes_and_can_come_from_disk() {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let entries: Vec<_> = (0..24).map(|index| command(1, index, BATCH_BYTES / 2)).collect();
    for entry in &entries {
        store.append(vec![entry.clone()]).await;
    }
    assert_eq!(store.log.limited_get_log_entries(0, 24).await.unwrap(), entries[..2]);
}
