//! A reader delivers only while a recent fetch showed that it owns the shard.

use super::rig::Rig;
use crate::consumer::tests::support::{id, ms};
use crate::consumer::{CommitStatus, GrantEnd, Request};

#[test]
fn a_deposed_reader_delivers_nothing_from_its_buffer_once_its_ownership_check_is_old() {
    let mut rig = Rig::new("abc", 1);
    let handle = rig.take(1);
    let index = handle.index();
    rig.shard.fence(6);
    rig.now += ms(250);
    rig.reader.ack(rig.now, handle);
    assert!(rig.next(1).is_none());
    assert_eq!(
        (rig.reader.end(), rig.reader.commit_status(index)),
        (Some(GrantEnd::Lost), CommitStatus::Abandoned)
    );
    assert_eq!(rig.shard.position(), id(0));
}

#[test]
fn an_answer_that_lay_in_the_socket_of_a_frozen_process_proves_nothing() {
    let mut rig = Rig::new("abc", 1);
    rig.slow_round_trip(1);
    rig.slow_round_trip(20_000);
    assert!(rig.try_take(1).is_none());
}

#[test]
fn round_trips_longer_than_an_ownership_check_lasts_still_make_progress() {
    let mut rig = Rig::new("abc", 1);
    (0..3).for_each(|_| rig.slow_round_trip(600));
    assert!(rig.try_take(1).is_some());
}

#[test]
fn a_fetch_over_another_connection_is_dropped_until_the_next_claim() {
    let mut rig = Rig::new("a", 1);
    rig.handle(1);
    rig.append("b");
    rig.shard.connection += 1;
    rig.reader.on_notification();
    assert!(rig.next(1).is_none());
    assert!(matches!(&rig.wait(10)[0], Request::Claim(claim) if claim.seen == Some(id(1))));
    assert_eq!((rig.drain(), rig.events()), (vec![2], vec![]));
}
