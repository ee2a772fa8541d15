//! When acknowledgements are committed.

use super::rig::Rig;
use crate::consumer::CommitStatus;
use crate::consumer::tests::support::id;

#[test]
fn acknowledgements_share_one_commit_that_carries_the_count() {
    let mut rig = Rig::new("abcde", 1);
    assert_eq!(rig.drain(), [1, 2, 3, 4, 5]);
    assert_eq!(rig.shard.position(), id(0));
    assert_eq!(rig.wait(50).len(), 1);
    assert_eq!((rig.shard.position(), rig.shard.entries_read), (id(5), 5));
}

#[test]
fn an_awaited_acknowledgement_is_committed_at_once() {
    let mut rig = Rig::new("ab", 2);
    let (first, second) = (rig.take(1), rig.take(2));
    let index = second.index();
    rig.reader.ack(rig.now, second);
    rig.run();
    assert_eq!(rig.reader.commit_status(index), CommitStatus::Pending);
    rig.reader.ack(rig.now, first);
    rig.run();
    assert_eq!(rig.reader.commit_status(index), CommitStatus::Committed);
}
