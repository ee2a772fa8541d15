//! Records that come with a notification are delivered at once, and committed only when a fetch has confirmed them.

use rsc_protocol::shard::{Gate, Notification};
use rsc_protocol::{Entry, Generation, Incarnation, Record};

use super::rig::Rig;
use crate::consumer::tests::support::{grant, id, record};
use crate::consumer::{GrantEnd, Loss, ReaderEvent, Request};
use crate::limits::{COMMIT_DELAY, OWNERSHIP_TTL, UNCONFIRMED_RECORDS};

/// A reader that has handled and committed record 1.
fn caught_up(parallelism: usize) -> Rig {
    let mut rig = Rig::new("a", parallelism);
    rig.handle(1);
    rig.wait(50);
    rig
}

fn notification(previous: u64, number: u64, key: &str) -> Notification {
    let entry = Entry { id: id(number), record: Record::new("").with_key(key.to_owned()) };
    let (incarnation, generation) = (grant(0).shard.incarnation, grant(0).generation);
    Notification { incarnation, generation, previous: id(previous), entries: vec![entry] }
}

impl Rig {
    fn notify(&mut self, notification: Notification) {
        self.reader.on_notified_records(self.now, notification);
    }

    /// Appends one record as a producer does.
    fn send(&mut self, key: &str) {
        self.append(key);
        self.notify(notification(self.shard.added - 1, self.shard.added, key));
    }

    /// Sends all requests that are due at once, as a driver does. A commit overtakes a fetch.
    fn race(&mut self) {
        let requests = Vec::from_iter(std::iter::from_fn(|| self.reader.poll_request(self.now)));
        requests
            .iter()
            .rev()
            .for_each(|request| self.shard.run(self.now, request).deliver(&mut self.reader, self.now));
        self.run();
    }

    #[track_caller]
    fn handle_without_a_request(&mut self, expected: u64) {
        let (ids, handle) = self.try_take(1).expect("a record");
        assert_eq!(ids, [expected]);
        self.reader.ack(self.now, handle);
    }
}

#[test]
fn a_caught_up_reader_delivers_without_a_fetch_and_confirms_many_records_with_one() {
    let mut rig = caught_up(1);
    for number in 2..=4 {
        rig.send("b");
        rig.handle_without_a_request(number);
        assert_eq!(rig.wait(10), []);
    }
    let requests = rig.wait(20);
    assert!(matches!(&requests[0], Request::Fetch(fetch) if fetch.after == id(1)), "{requests:?}");
    assert_eq!((rig.shard.position(), rig.shard.entries_read, rig.drain()), (id(4), 4, vec![]));
}

#[test]
fn ownership_is_renewed_in_the_background_while_records_flow() {
    let mut rig = caught_up(1);
    for number in 2..100 {
        rig.send("b");
        rig.handle_without_a_request(number);
        rig.wait(30);
    }
}

#[test]
fn a_deposed_primarys_records_commit_nothing_and_hide_none_of_the_real_primarys() {
    // The real primary has other records before its id, under it or only after it, or it has none.
    for (number, real, expected) in
        [(3, "bx", vec![2, 3]), (2, "bc", vec![2, 3]), (9, "b", vec![2]), (2, "", vec![])]
    {
        let mut rig = caught_up(1);
        rig.append(real);
        rig.notify(notification(1, number, "x"));
        rig.handle_without_a_request(number);
        rig.now += COMMIT_DELAY;
        rig.race();
        assert_eq!((rig.shard.position(), rig.drain()), (id(1), expected));
    }
}

#[test]
fn a_commit_that_is_due_stops_before_the_unconfirmed_records() {
    let mut rig = Rig::new("a", 1);
    rig.handle(1);
    rig.run();
    rig.append("bc");
    rig.notify(notification(1, 3, "c"));
    rig.handle_without_a_request(3);
    rig.now += COMMIT_DELAY;
    let Some(Request::Fetch(_unanswered)) = rig.reader.poll_request(rig.now) else { panic!("no fetch") };
    let commit = rig.reader.poll_request(rig.now).expect("a commit");
    rig.shard.run(rig.now, &commit);
    assert_eq!((rig.shard.position(), rig.shard.entries_read), (id(1), 1));
}

#[test]
fn a_rollback_that_loses_a_notified_record_is_reported() {
    let mut rig = caught_up(1);
    let dump = rig.shard.clone();
    rig.send("b");
    rig.handle_without_a_request(2);
    rig.fail_over_to(dump);
    rig.append("x");
    (0..2).for_each(|_| _ = rig.wait(100));
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::RolledBack { seen: id(2), position: id(1) })]);
    assert_eq!(rig.drain(), [2]);
}

#[test]
fn a_reconnect_repeats_no_notified_record() {
    let mut rig = caught_up(1);
    rig.send("b");
    rig.handle_without_a_request(2);
    rig.shard.connection += 1;
    (0..2).for_each(|_| _ = rig.wait(100));
    assert_eq!((rig.shard.position(), rig.drain(), rig.events()), (id(2), vec![], vec![]));
}

#[test]
fn a_record_that_comes_during_a_fetch_is_confirmed_by_the_next() {
    let mut rig = caught_up(1);
    rig.send("b");
    rig.handle_without_a_request(2);
    rig.now += COMMIT_DELAY;
    let reply = rig.shard.run(rig.now, &rig.reader.poll_request(rig.now).expect("a fetch"));
    rig.send("c");
    reply.deliver(&mut rig.reader, rig.now);
    rig.handle_without_a_request(3);
    assert!(!rig.wait(50).iter().any(|request| matches!(request, Request::Claim(_))));
    assert_eq!((rig.shard.position(), rig.drain()), (id(3), vec![]));
}

#[test]
fn a_handover_lists_only_confirmed_records_as_acknowledged() {
    for (real, listed) in [("c", vec![id(3)]), ("x", vec![])] {
        let mut rig = caught_up(4);
        rig.send("b");
        rig.append(real);
        rig.notify(notification(2, 3, "c"));
        let (_, failing) = rig.try_take(1).unwrap();
        rig.handle_without_a_request(3);
        rig.reader.fail(rig.now, failing);
        rig.reader.revoke();
        rig.race();
        assert_eq!((rig.reader.end(), rig.shard.acked_ahead), (Some(GrantEnd::Released), listed));
    }
}

#[test]
fn a_dead_letter_waits_for_its_record_to_be_confirmed() {
    for (real, is_stored) in [("b", true), ("x", false)] {
        let mut rig = caught_up(1);
        rig.append(real);
        rig.notify(notification(1, 2, "b"));
        let (_, handle) = rig.try_take(1).unwrap();
        rig.reader.give_up(record(2), 1, "odd");
        rig.reader.ack(rig.now, handle);
        assert_eq!(rig.reader.poll_retry_action(rig.now), None);
        rig.run();
        assert_eq!(rig.shard.group().dead_letters, u64::from(is_stored));
    }
}

#[test]
fn a_gap_another_generation_or_another_incarnation_falls_back_to_a_fetch() {
    let next = || notification(1, 2, "b");
    for notification in [
        notification(2, 3, "c"),
        notification(0, 1, "a"),
        Notification { generation: Generation(2), ..next() },
        Notification { incarnation: Incarnation(9), ..next() },
    ] {
        let mut rig = caught_up(1);
        rig.append("bc");
        rig.notify(notification);
        assert!(rig.try_take(1).is_none());
        assert_eq!(rig.drain(), [2, 3]);
    }
}

#[test]
fn no_record_is_taken_after_a_fences_notification_or_by_a_process_that_was_frozen() {
    for is_frozen in [false, true] {
        let mut rig = caught_up(1);
        rig.shard.fence(6);
        let mut unanswered = None;
        if is_frozen {
            rig.now += OWNERSHIP_TTL;
        } else {
            rig.reader.on_notification();
            unanswered = rig.reader.poll_request(rig.now);
        }
        rig.send("b");
        assert!(rig.try_take(1).is_none());
        unanswered.iter().for_each(|fetch| rig.shard.run(rig.now, fetch).deliver(&mut rig.reader, rig.now));
        assert_eq!((rig.drain(), rig.reader.end()), (vec![], Some(GrantEnd::Lost)));
    }
}

#[test]
fn a_generation_is_finished_only_at_the_real_cut() {
    let mut rig = caught_up(1);
    rig.notify(notification(1, 2, "x"));
    rig.handle_without_a_request(2);
    rig.shard.set_gate(Gate::Sealed);
    rig.shard.publish(id(1));
    rig.append("x");
    rig.wait(50);
    assert_eq!(
        (rig.shard.position(), rig.events(), rig.drain()),
        (id(1), vec![ReaderEvent::Finished], vec![])
    );
}

#[test]
fn unconfirmed_records_are_bounded() {
    let mut rig = caught_up(1);
    for number in 0..UNCONFIRMED_RECORDS as u64 {
        rig.send("b");
        rig.handle_without_a_request(number + 2);
    }
    rig.send("b");
    assert!(rig.try_take(1).is_none());
    assert_eq!(rig.drain(), [UNCONFIRMED_RECORDS as u64 + 2]);
}
