//! Ordered by key, a handler that does not return holds up only its own key.

use rsc_protocol::KeyRange;
use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{DeadLetterReason, Skip};

use super::rig::{Rig, key_reader};
use crate::consumer::tests::support::{group_ref, id, ms};
use crate::consumer::{CommitStatus, GrantEnd, RetryAction};

#[test]
fn a_handler_that_hangs_keeps_its_key_and_not_the_position() {
    let mut rig = Rig::by_key("abab", 2);
    let hung = rig.take(1);
    assert_eq!(rig.drain(), [2, 4]);
    for millis in [5000, 50, 50] {
        rig.wait(millis);
    }
    assert_eq!((rig.shard.position(), rig.shard.held(), rig.drain()), (id(4), vec![1, 3], vec![]));
    assert!(rig.reader.progress(rig.now).load.unwrap().is_pinned);

    let index = hung.index();
    rig.reader.ack(rig.now, hung);
    assert_eq!(rig.reader.commit_status(index), CommitStatus::Pending);
    assert_eq!(rig.drain(), [3]);
    assert_eq!(rig.reader.commit_status(index), CommitStatus::Committed);
}

#[test]
fn a_skipped_record_behind_one_that_hangs_neither_keeps_the_position_nor_is_set_aside() {
    let mut rig = Rig::by_key("aaab", 2);
    let hung = rig.take(1);
    let reason = DeadLetterReason { cause: LetterCause::Operator, attempts: 0, error: String::new() };
    rig.shard.model.skip(&Skip { of: group_ref(), id: id(2), reason, vacant_at: None }).unwrap();
    rig.reader.on_notification();
    rig.run();
    rig.wait(20);
    assert_eq!(rig.drain(), [4]);
    for millis in [5000, 50, 50] {
        rig.wait(millis);
    }
    assert_eq!((rig.shard.position(), rig.shard.held()), (id(4), vec![1, 3]));
    rig.reader.ack(rig.now, hung);
    assert_eq!(rig.drain(), [3]);
}

#[test]
fn a_held_record_whose_retry_hangs_is_reported_as_stuck() {
    let mut rig = Rig::by_key("ab", 2);
    rig.drain_failing(&[1]);
    rig.wait(50);
    rig.wait(100);
    let _hung = rig.take(1);
    assert_eq!((rig.shard.position(), rig.reader.progress(rig.now).stuck), (id(2), None));
    rig.wait(5000);
    let stuck = rig.reader.progress(rig.now).stuck.unwrap();
    assert_eq!((stuck.record_id, stuck.attempts, stuck.for_ms, stuck.error), (id(1), 2, 5000, None));
}

#[test]
fn a_handler_that_hangs_through_a_rollback_costs_the_grant_and_not_every_key() {
    let mut rig = Rig::by_key("a", 2);
    let (_hung, replica) = (rig.take(1), rig.shard.clone());
    rig.append("b");
    rig.reader.on_notification();
    rig.handle(2);
    rig.fail_over_to(replica);
    rig.reader.on_notification();
    rig.run();
    rig.wait(20);
    assert_eq!((rig.drain(), rig.reader.end()), (vec![], None));
    rig.wait(5000);
    assert_eq!(rig.reader.end(), Some(GrantEnd::Lost));
}

#[test]
fn a_suspect_that_waits_for_its_trial_is_not_taken_for_hung() {
    let mut rig = Rig::by_key("a", 2);
    rig.reader = key_reader(5, KeyRange::ALL, 2).with_attempt_limit(3);
    let _in_progress = rig.take(1);
    rig.reader = key_reader(6, KeyRange::ALL, 2).with_attempt_limit(3);
    // Another slice has the isolation lock all this time.
    for millis in [0, 0, 0, 5000, 50, 50] {
        rig.now += ms(millis);
        while let Some(action) = rig.reader.poll_retry_action(rig.now) {
            if action != RetryAction::LockIsolation {
                rig.shard.act(rig.now, &action).deliver(&mut rig.reader, rig.now);
            }
        }
        if let Some(request) = rig.reader.poll_request(rig.now) {
            rig.shard.run(rig.now, &request).deliver(&mut rig.reader, rig.now);
        }
    }
    assert_eq!(rig.shard.held(), [] as [u64; 0]);
    rig.reader.on_isolation_locked();
    assert_eq!(rig.drain(), [1]);
}

#[test]
fn a_suspect_that_hangs_stops_holding_up_other_keys() {
    let mut rig = Rig::by_key("ab", 2);
    rig.reader = key_reader(5, KeyRange::ALL, 2).with_attempt_limit(5);
    let _crashed = rig.take(1);
    rig.reader = key_reader(6, KeyRange::ALL, 2).with_attempt_limit(5);
    let hung = rig.take(1);
    assert!(rig.next(1).is_none());
    rig.wait(5000);
    rig.handle(2);
    rig.reader.fail(rig.now, hung);
    rig.wait(400);
    assert_eq!(rig.attempt_of(1), 2);
}
