//! Entries that a version 1 member left pending.

use super::rig::Rig;
use crate::consumer::tests::support::id;

#[test]
fn orphans_come_first_and_are_not_counted_twice() {
    let mut rig = Rig::new("abcde", 1);
    rig.shard.orphan([2, 4, 5]);
    rig.shard.deleted.insert(id(5));
    rig.append("fg");
    rig.handle(2);
    rig.wait(50);
    assert_eq!((rig.shard.group().pending, rig.shard.group().next_unread), (2, Some(id(4))));
    assert_eq!(rig.drain(), [4, 6, 7]);
    rig.wait(50);
    assert_eq!((rig.shard.group().pending, rig.shard.entries_read), (0, 7));
}

#[test]
fn a_commit_of_orphans_that_redis_rolled_back_is_repeated() {
    let mut rig = Rig::new("ab", 1);
    rig.shard.orphan([1, 2]);
    let replica = rig.shard.clone();
    assert_eq!(rig.drain(), [1, 2]);
    rig.wait(50);
    assert_eq!(rig.shard.group().pending, 0);

    rig.fail_over_to(replica);
    rig.wait(1000);
    rig.wait(100);
    assert_eq!((rig.drain(), rig.shard.group().pending), (vec![], 0));
}

#[test]
fn a_pending_id_whose_entry_was_deleted_is_cleared() {
    let mut rig = Rig::new("a", 1);
    rig.shard.orphan([1]);
    rig.shard.deleted.insert(id(1));
    rig.run();
    rig.wait(50);
    assert_eq!(rig.shard.group().pending, 0);
}
