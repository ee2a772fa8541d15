//! Handing the shard over.

use super::rig::{Rig, reader};
use crate::consumer::tests::support::{Reply, id, ms};
use crate::consumer::{GrantEnd, Loss, ReaderEvent, RequestError};

#[test]
fn a_revoke_waits_only_for_what_is_in_progress_and_the_next_owner_skips_what_was_acknowledged() {
    let mut rig = Rig::new("abcde", 4);
    rig.handle(1);
    let (failing, in_progress) = (rig.take(2), rig.take(3));
    rig.reader.fail(rig.now, failing);
    rig.reader.revoke();
    assert!(rig.next(1).is_none() && rig.reader.end().is_none());
    rig.reader.ack(rig.now, in_progress);
    rig.run();
    assert_eq!((rig.reader.end(), rig.shard.position()), (Some(GrantEnd::Released), id(1)));
    rig.reader = reader(6, 1);
    assert_eq!(rig.drain(), [2, 4, 5]);
    rig.wait(50);
    assert_eq!(rig.shard.entries_read, 5);
}

#[test]
fn a_revoked_reader_with_a_record_in_progress_still_notices_a_fence() {
    let mut rig = Rig::new("a", 1);
    let _stuck = rig.take(1);
    rig.reader.revoke();
    rig.shard.fence(6);
    rig.wait(1000);
    assert_eq!(rig.reader.end(), Some(GrantEnd::Lost));
}

#[test]
fn a_revoke_with_nothing_to_commit_needs_no_redis() {
    for is_revoked_first in [true, false] {
        let mut rig = Rig::new("a", 1);
        let claim = rig.reader.poll_request(rig.now).unwrap();
        if is_revoked_first {
            rig.reader.revoke();
        }
        Reply::failed(&claim, RequestError::Redis).deliver(&mut rig.reader, rig.now);
        assert_eq!(rig.reader.poll_request(rig.now + ms(10_000)).is_none(), is_revoked_first);
        rig.reader.revoke();
        assert_eq!(rig.reader.end(), Some(GrantEnd::Released));
    }
}

#[test]
fn a_revoke_waits_for_a_claim_on_its_way_since_no_later_grant_is_told_of_its_loss() {
    let mut rig = Rig::new("a", 1);
    let claim = rig.reader.poll_request(rig.now).unwrap();
    let Reply::Claimed(Ok(mut claimed)) = rig.shard.run(rig.now, &claim) else { panic!("no answer") };
    claimed.announced = Some(1);
    rig.reader.revoke();
    rig.reader.on_claimed(rig.now, Ok(claimed));
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::Unread)]);
    assert_eq!(rig.reader.end(), Some(GrantEnd::Released));
}
