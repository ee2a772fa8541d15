use std::fs;

use rsc_raft_store::{Directory, OpenError};
use tempfile::TempDir;

use crate::store::{Store, copy};

#[test]
fn a_directory_is_open_in_one_place_at_a_time() {
    let dir = TempDir::new().unwrap();
    let Store { mut identity, log, replica } = Store::open(dir.path()).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(OpenError::InUse(_))));
    drop((log, replica));
    let _next = Store::open(dir.path()).unwrap();
    assert_eq!(identity.set_bootstrap(vec![1]).unwrap_err().to_string(), "the data directory is closed");
}

#[test]
fn another_nodes_directory_is_refused() {
    let dir = TempDir::new().unwrap();
    drop(Store::open(dir.path()).unwrap());
    assert!(matches!(Directory::open(dir.path(), 2), Err(OpenError::OtherNode { owner: 1, node_id: 2, .. })));
}

#[test]
fn a_wiped_directory_gets_a_new_raft_id() {
    let dir = TempDir::new().unwrap();
    let raft_id = || Store::open(&dir.path().join("made/here")).unwrap().identity.get().raft_id;
    let first = raft_id();
    assert_eq!(raft_id(), first);
    fs::remove_dir_all(dir.path().join("made")).unwrap();
    assert_ne!(raft_id(), first);
}

#[test]
fn a_first_start_that_was_interrupted_is_begun_again() {
    let dir = TempDir::new().unwrap();
    drop(Store::open(dir.path()).unwrap());
    let interrupted = copy(dir.path());
    fs::rename(interrupted.path().join("identity"), interrupted.path().join("identity.first")).unwrap();
    fs::write(interrupted.path().join("synced"), "torn").unwrap();
    Store::open(interrupted.path()).unwrap();
}

#[test]
fn a_path_that_is_a_file_is_not_called_damage() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(Store::open(file.path()), Err(OpenError::Unusable { .. })));
}

#[test]
fn a_new_directory_is_closed_to_other_users() {
    use std::os::unix::fs::PermissionsExt;

    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("data");
    Directory::open(&dir, 1).unwrap();
    assert_eq!(dir.metadata().unwrap().permissions().mode() & 0o077, 0);
}
