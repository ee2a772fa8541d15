//! Redis rolls back, or drops unread records.

use super::rig::Rig;
use crate::consumer::tests::support::{id, record};
use crate::consumer::{Loss, ReaderEvent, RetryAction};

#[test]
fn new_records_under_the_ids_of_lost_ones_are_read_even_if_the_last_is_the_same() {
    let mut rig = Rig::new("a", 1);
    let dump = rig.shard.clone();
    rig.append("bc");
    assert_eq!(rig.drain(), [1, 2, 3]);
    rig.wait(50);
    rig.fail_over_to(dump);
    rig.append("xc");
    rig.reader.on_notification();
    (0..2).for_each(|_| _ = rig.wait(100));
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::RolledBack { seen: id(3), position: id(0) })]);
    assert_eq!(rig.drain(), [1, 2, 3]);
}

#[test]
fn a_record_comes_again_if_redis_has_lost_its_dead_letter() {
    for (has_letter, expected) in [(true, vec![2]), (false, vec![1, 2])] {
        let mut rig = Rig::new("ab", 1);
        let handle = rig.take(1);
        rig.reader.give_up(record(1), 1, "odd");
        rig.reader.ack(rig.now, handle);
        let Some(RetryAction::StoreDeadLetter(letter)) = rig.reader.poll_retry_action(rig.now) else {
            panic!("no dead letter")
        };
        let replica = rig.shard.clone();
        rig.reader.on_dead_letter_stored(rig.now, Ok(rig.shard.model.store_dead_letter(&letter).unwrap()));
        rig.fail_over_to(if has_letter { rig.shard.clone() } else { replica });
        rig.reader.on_notification();
        rig.run();
        rig.wait(100);
        assert_eq!(rig.drain(), expected);
    }
}

#[test]
fn a_rollback_is_reported_and_nothing_appended_after_it_is_skipped_or_overtakes_a_record_in_progress() {
    let mut rig = Rig::new("a", 4);
    let replica = rig.shard.clone();
    rig.append("bc");
    (1..=2).for_each(|number| rig.handle(number));
    let in_progress = rig.take(3);
    rig.fail_over_to(replica);
    rig.append("c");
    rig.wait(1000);
    rig.wait(100);
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::RolledBack { seen: id(3), position: id(0) })]);
    assert!(rig.next(1).is_none());
    rig.reader.ack(rig.now, in_progress);
    assert_eq!(rig.drain(), [1, 2]);
}

#[test]
fn a_commit_that_redis_forgot_is_made_again() {
    let mut rig = Rig::new("ab", 1);
    let replica = rig.shard.clone();
    rig.drain();
    rig.wait(50);
    rig.fail_over_to(replica);
    rig.wait(1000);
    rig.wait(10);
    assert_eq!((rig.shard.position(), rig.shard.entries_read, rig.drain()), (id(2), 2, vec![]));
}

#[test]
fn trimmed_records_are_reported() {
    let mut rig = Rig::new("", 1);
    rig.shard.overflow(4);
    rig.handle(4);
    rig.shard.overflow(5);
    rig.reader.on_notification();
    rig.handle(9);
    rig.wait(50);
    assert_eq!(rig.events(), [3, 4].map(|count| ReaderEvent::DataLoss(Loss::Removed { count })));
}
