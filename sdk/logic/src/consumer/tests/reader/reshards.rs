//! Reading up to a generation's cut.

use rsc_protocol::shard::Gate;

use super::rig::Rig;
use crate::consumer::ReaderEvent;
use crate::consumer::tests::support::{Reply, id};

#[test]
fn reading_stops_at_the_cut_and_is_finished_only_when_that_is_final_and_committed() {
    let mut rig = Rig::new("ab", 1);
    rig.shard.set_gate(Gate::Sealed);
    rig.append("cd");
    rig.handle(1);
    let last = rig.take(2);
    rig.shard.publish(id(2));
    rig.wait(1000);
    rig.reader.ack(rig.now, last);
    assert_eq!(rig.events(), []);
    assert_eq!(
        (rig.drain(), rig.events(), rig.shard.position()),
        (vec![], vec![ReaderEvent::Finished], id(2))
    );
}

#[test]
fn records_before_the_cut_that_come_back_with_an_old_primary_are_read() {
    let mut rig = Rig::new("a", 1);
    let mut old_primary = Rig::new("abc", 1).shard;
    old_primary.publish(id(3));
    rig.shard.publish(id(3));
    assert_eq!((rig.drain(), rig.events()), (vec![1], vec![ReaderEvent::Finished]));
    rig.fail_over_to(old_primary);
    rig.wait(1000);
    rig.wait(100);
    assert_eq!((rig.drain(), rig.shard.position()), (vec![2, 3], id(3)));
}

#[test]
fn a_seal_that_is_given_up_finishes_nothing_and_skips_nothing() {
    let mut rig = Rig::new("a", 1);
    rig.shard.set_gate(Gate::Sealed);
    rig.append("bc");
    assert_eq!(rig.drain(), [1]);
    rig.wait(1000);
    rig.shard.set_gate(Gate::Open);
    rig.reader.on_notification();
    assert_eq!((rig.drain(), rig.events()), (vec![2, 3], vec![]));
}

#[test]
fn a_record_appended_between_the_read_and_the_seal_is_not_left_behind() {
    let mut rig = Rig::new("", 1);
    rig.slow_round_trip(0);
    let Some(request) = rig.reader.poll_request(rig.now) else { panic!("no fetch") };
    let Reply::Fetched(Ok(mut fetched)) = rig.shard.run(rig.now, &request) else { panic!("no answer") };
    rig.append("a");
    rig.shard.publish(id(1));
    (fetched.cut, fetched.generation) = (Some(id(1)), fetched.generation.next());
    rig.reader.on_fetched(rig.now, Ok(fetched));
    assert_eq!((rig.events(), rig.drain()), (vec![], vec![1]));
}

#[test]
fn an_answer_that_was_cut_short_for_its_size_does_not_show_the_end_of_a_sealed_shard() {
    let mut rig = Rig::new(&"a".repeat(20), 1);
    rig.shard.publish(id(20));
    while let Some(request) = rig.reader.poll_request(rig.now) {
        let mut reply = rig.shard.run(rig.now, &request);
        if let Reply::Fetched(Ok(fetched)) = &mut reply {
            fetched.truncated = fetched.entries.len() > 2;
            fetched.entries.truncate(2);
        }
        reply.deliver(&mut rig.reader, rig.now);
    }
    assert_eq!(rig.drain(), Vec::from_iter(1..=20));
}

#[test]
fn a_shard_whose_last_records_were_trimmed_still_finishes() {
    let mut rig = Rig::new("ab", 1);
    rig.shard.deleted.extend([id(1), id(2)]);
    rig.shard.publish(id(2));
    rig.run();
    assert_eq!(rig.events(), [ReaderEvent::Finished]);
}
