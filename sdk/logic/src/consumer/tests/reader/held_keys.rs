//! Ordered by key, a key that fails or waits is set aside, and the others go on.

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{DeadLetterReason, HeldAction, ManageHeld, Skip};
use rsc_protocol::{KeyHash, KeyRange};

use super::rig::{Rig, key_reader};
use crate::consumer::tests::support::{group_ref, id, ms, record};
use crate::consumer::{GrantEnd, RetryAction};

impl Rig {
    /// Handles whatever comes, but fails these records. Returns the others.
    pub(super) fn drain_failing(&mut self, failing: &[u64]) -> Vec<u64> {
        let mut handled = Vec::new();
        while let Some((ids, handle)) = self.next(1) {
            if failing.contains(&ids[0]) {
                self.reader.fail_with(self.now, handle, "down");
            } else {
                handled.extend(ids);
                self.reader.ack(self.now, handle);
            }
        }
        handled
    }

    fn hand_over(&mut self, epoch: u64) {
        self.reader.revoke();
        self.run();
        assert_eq!(self.reader.end(), Some(GrantEnd::Released));
        self.reader = key_reader(epoch, KeyRange::ALL, 1);
    }

    pub(super) fn attempt_of(&mut self, expected: u64) -> u32 {
        let mut seen = None;
        let take = |_| {
            self.run();
            self.reader.take(self.now, 1, |entry, attempt| seen = Some((entry.id.ms, attempt)))
        };
        // The first try may only ask for an ownership check.
        let handle = (0..2).find_map(take).unwrap();
        self.reader.fail_with(self.now, handle, "down");
        assert_eq!(seen.unwrap().0, expected);
        seen.unwrap().1
    }

    fn manage(&mut self, key: &str, action: HeldAction) {
        let key = KeyHash::of(Some(key.as_bytes()));
        assert!(self.shard.model.manage_held(&ManageHeld { of: group_ref(), key, action }).unwrap().was_held);
        self.reader.on_notification();
        self.run();
        self.wait(20);
    }
}

#[test]
fn the_position_passes_a_failing_key_whose_records_later_come_in_order() {
    let mut rig = Rig::by_key("abacab", 1);
    assert_eq!(rig.drain_failing(&[1]), [2, 4, 6]);
    assert_eq!(rig.shard.position(), id(0), "nothing is committed before Redis holds it");
    rig.wait(50);
    rig.wait(20);
    assert_eq!(rig.shard.held(), [1, 3, 5]);
    rig.wait(50);
    assert_eq!((rig.shard.position(), rig.shard.group().lag), (id(6), Some(3)));

    rig.append("a");
    rig.reader.on_notification();
    assert_eq!(rig.drain(), [1, 3, 5, 7]);
    rig.wait(50);
    assert_eq!((rig.shard.held(), rig.shard.group().lag), (vec![], Some(0)));
}

#[test]
fn attempts_and_a_delay_outlive_a_handover_and_a_crash() {
    let mut rig = Rig::by_key("aab", 1);
    let handle = rig.take(1);
    rig.reader.retry_after(record(1), ms(60_000));
    rig.reader.ack(rig.now, handle);
    rig.hand_over(6);
    assert_eq!(rig.drain(), [3]);
    rig.wait(59_000);
    assert_eq!(rig.drain(), [] as [u64; 0]);

    rig.wait(1000);
    assert_eq!(rig.attempt_of(1), 2);
    rig.wait(50);
    rig.reader = key_reader(7, KeyRange::ALL, 1);
    rig.run();
    assert!(rig.next(1).is_none(), "the pause after the failure is kept too");
    rig.wait(100);
    assert_eq!(rig.attempt_of(1), 3);
}

#[test]
fn the_attempt_limit_counts_failures_across_owners_and_no_delays() {
    let mut rig = Rig::by_key("aa", 1);
    rig.reader = key_reader(5, KeyRange::ALL, 1).with_attempt_limit(2);
    let handle = rig.take(1);
    rig.reader.retry_after(record(1), ms(10));
    rig.reader.ack(rig.now, handle);
    rig.wait(10);
    assert_eq!(rig.attempt_of(1), 2);
    rig.hand_over(6);
    rig.reader = key_reader(6, KeyRange::ALL, 1).with_attempt_limit(2);
    rig.run();
    rig.wait(200);
    assert_eq!((rig.attempt_of(1), rig.shard.group().dead_letters), (3, 0));
    assert_eq!((rig.drain(), rig.shard.group().dead_letters), (vec![2], 1));
}

#[test]
fn a_batch_goes_on_without_a_delayed_record_and_those_behind_it() {
    let mut rig = Rig::by_key("abacb", 1);
    let (ids, handle) = rig.next(10).unwrap();
    assert_eq!(ids, [1, 2, 3, 4, 5]);
    rig.reader.retry_after(record(1), ms(500));
    rig.reader.ack(rig.now, handle);
    rig.append("bac");
    rig.reader.on_notification();
    let (ids, handle) = rig.next(10).unwrap();
    assert_eq!(ids, [6, 8]);
    rig.reader.ack(rig.now, handle);
    rig.wait(50);
    assert_eq!(rig.shard.held(), [1, 3, 7]);
    rig.wait(450);
    assert_eq!(rig.drain(), [1, 3, 7]);
}

#[test]
fn a_failed_batch_holds_only_the_key_that_fails_alone() {
    let mut rig = Rig::by_key("abab", 1);
    let (_, handle) = rig.next(10).unwrap();
    rig.reader.fail(rig.now, handle);
    assert_eq!(rig.drain_failing(&[2]), [1, 3]);
    rig.wait(50);
    assert_eq!(rig.shard.held(), [2, 4]);
}

#[test]
fn a_short_outage_sets_nothing_aside_and_a_long_one_does() {
    let keys = String::from_iter('a'..='t');
    for (outage, held) in [(4000, 0), (6000, 40)] {
        let mut rig = Rig::by_key(&keys.repeat(2), 1);
        for _ in 0..outage / 100 {
            assert!(rig.drain_failing(&Vec::from_iter(1..=20)).is_empty());
            rig.wait(100);
        }
        assert_eq!(rig.shard.held().len(), held);
        rig.wait(500);
        assert_eq!(rig.drain().len(), 40);
    }
}

#[test]
fn past_the_limit_the_slice_waits_says_so_and_loses_nothing() {
    let mut rig = Rig::by_key("abc", 1);
    rig.shard.model.held_limits = Some((1, u64::MAX));
    for _ in 0..30 {
        rig.drain_failing(&[1, 2]);
        rig.wait(100);
    }
    assert_eq!(rig.shard.held().len(), 1);
    assert!(rig.shard.position() < id(2));
    rig.drain_failing(&[1, 2]);
    let stuck = rig.reader.progress(rig.now).stuck.unwrap();
    assert!(stuck.held_keys_full);
    assert_eq!(stuck.error.unwrap(), "the group's held keys are full, so retry or give up some; down");
    rig.wait(500);
    assert_eq!(rig.drain().len(), 2);
}

#[test]
fn a_record_of_a_batch_whose_letter_finds_no_room_holds_up_only_its_key() {
    let mut rig = Rig::by_key("abcb", 1);
    rig.shard.letters_are_full = true;
    let mut deliveries = Vec::new();
    while let Some((ids, handle)) = rig.next(10) {
        rig.reader.give_up(record(2), 1, "odd");
        rig.reader.ack(rig.now, handle);
        deliveries.push(ids);
    }
    assert_eq!(deliveries, [vec![1, 2, 3, 4], vec![1], vec![2], vec![3]]);
    rig.wait(50);
    rig.wait(50);
    assert_eq!((rig.shard.position(), rig.shard.held()), (id(4), vec![2, 4]));

    rig.shard.letters_are_full = false;
    rig.wait(1000);
    let handle = rig.take(2);
    rig.reader.give_up(record(2), 2, "odd");
    rig.reader.ack(rig.now, handle);
    assert_eq!((rig.drain(), rig.shard.group().dead_letters), (vec![4], 1));
}

#[test]
fn an_operator_ends_a_delay_and_gives_up_a_record() {
    let mut rig = Rig::by_key("aab", 1);
    for _ in 0..2 {
        let handle = rig.take(1);
        rig.reader.retry_after(record(1), ms(60_000));
        rig.reader.ack(rig.now, handle);
        rig.drain();
        rig.wait(50);
        assert!(rig.next(1).is_none());
        rig.manage("a", HeldAction::Retry);
    }
    let reason = rsc_protocol::shard::DeadLetterReason {
        cause: rsc_protocol::http::LetterCause::Operator,
        attempts: 0,
        error: String::new(),
    };
    rig.manage("a", HeldAction::GiveUpFirst(record(1), reason));
    assert_eq!(rig.drain(), [2]);
}

#[test]
fn a_rollback_that_loses_held_records_is_not_committed_over() {
    let mut rig = Rig::by_key("ab", 1);
    rig.drain_failing(&[1]);
    let before = rig.shard.clone();
    rig.now += ms(50);
    let Some(action @ RetryAction::UpdateHeld(_)) = rig.reader.poll_retry_action(rig.now) else { panic!() };
    rig.shard.act(rig.now, &action).deliver(&mut rig.reader, rig.now);
    rig.fail_over_to(before);
    rig.wait(60);
    rig.wait(100);
    assert_eq!(rig.shard.position(), id(0));
    assert_eq!(rig.drain(), [1, 2]);
}

#[test]
fn ordered_by_shard_a_delay_holds_the_shard_up_and_status_tells_it_from_a_failure() {
    let mut rig = Rig::new("ab", 1);
    let handle = rig.take(1);
    rig.reader.retry_after(record(1), ms(9000));
    rig.reader.ack(rig.now, handle);
    rig.wait(1000);
    let stuck = rig.reader.progress(rig.now).stuck.unwrap();
    assert_eq!((stuck.error, stuck.retry_in_ms, rig.drain()), (None, Some(8000), vec![]));
    rig.wait(8000);
    assert_eq!(rig.drain(), [1, 2]);
}

/// The owner sets records 2 and 4 aside, and crashes while record 1 keeps the position before them.
fn crashed_behind_held_records() -> Rig {
    let mut rig = Rig::by_key("abcb", 2);
    let _in_progress = rig.take(1);
    assert_eq!(rig.drain_failing(&[2]), [3]);
    rig.wait(50);
    assert_eq!((rig.shard.position(), rig.shard.held()), (id(0), vec![2, 4]));
    rig.reader = key_reader(6, KeyRange::ALL, 1);
    rig.now += ms(1000);
    rig
}

#[test]
fn a_queue_that_is_done_before_its_records_are_reached_in_the_shard_is_not_repeated() {
    let mut rig = crashed_behind_held_records();
    let mut handled = Vec::new();
    while let Some((ids, handle)) = rig.next(1) {
        handled.extend(ids);
        rig.reader.ack(rig.now, handle);
        rig.run();
    }
    assert_eq!(handled, [2, 4, 1, 3]);
}

#[test]
fn a_handover_lists_held_records_that_were_handled_before_they_were_read() {
    let mut rig = crashed_behind_held_records();
    // The fetches find nothing, as when they are far behind.
    rig.shard.deleted = (1..=4).map(id).collect();
    assert_eq!(rig.drain(), [2, 4]);
    rig.hand_over(7);
    rig.shard.deleted.clear();
    assert_eq!(rig.drain(), [1, 3]);
}

#[test]
fn a_skip_does_not_end_the_delay_of_another_record() {
    let mut rig = Rig::new("ab", 2);
    let (delayed, failed) = (rig.take(1), rig.take(2));
    rig.reader.retry_after(record(1), ms(5000));
    rig.reader.ack(rig.now, delayed);
    rig.reader.fail(rig.now, failed);
    let reason = DeadLetterReason { cause: LetterCause::Operator, attempts: 0, error: String::new() };
    rig.shard.model.skip(&Skip { of: group_ref(), id: id(2), reason, vacant_at: None }).unwrap();
    rig.reader.on_notification();
    rig.run();
    rig.wait(20);
    assert_eq!(rig.drain(), [] as [u64; 0]);
    rig.wait(5000);
    assert_eq!(rig.drain(), [1]);
}

#[test]
fn a_delay_holds_although_its_batch_failed() {
    for mut rig in [Rig::by_key("ab", 1), Rig::new("ab", 1)] {
        let (_, handle) = rig.next(10).unwrap();
        rig.reader.retry_after(record(2), ms(9000));
        rig.reader.fail(rig.now, handle);
        rig.wait(400);
        assert_eq!(rig.drain(), [1]);
        rig.wait(8000);
        assert!(rig.next(1).is_none());
        rig.wait(1000);
        assert_eq!(rig.attempt_of(2), 2);
    }
}

#[test]
fn a_delay_that_ends_does_not_queue_behind_failing_keys() {
    let mut rig = Rig::by_key("", 1);
    for key in 0..200 {
        rig.append("x");
        rig.shard.append(rsc_protocol::Record::new("").with_key(key.to_string()));
    }
    for number in 1..=400 {
        let handle = rig.take(number);
        match number {
            400 => rig.reader.retry_after(record(400), ms(900)),
            _ if number % 2 == 0 => {
                rig.reader.fail(rig.now, handle);
                continue;
            }
            _ => {}
        }
        rig.reader.ack(rig.now, handle);
    }
    rig.append(&"x".repeat(500));
    rig.reader.on_notification();
    rig.wait(50);
    rig.wait(850);
    let first = Vec::from_iter((0..4).flat_map(|_| {
        let (ids, handle) = rig.next(1).unwrap();
        rig.reader.ack(rig.now, handle);
        ids
    }));
    assert!(first.contains(&400), "{first:?}");
}

#[test]
fn a_claim_waits_for_the_dead_letter_in_flight() {
    let mut rig = Rig::new("a", 1);
    let handle = rig.take(1);
    rig.reader.give_up(record(1), 1, "odd");
    rig.reader.ack(rig.now, handle);
    let letter = rig.reader.poll_retry_action(rig.now).unwrap();
    rig.shard.connection += 1;
    rig.reader.on_notification();
    rig.slow_round_trip(0);
    rig.now += ms(20);
    assert_eq!(rig.reader.poll_request(rig.now), None, "its answer would lack the letter");
    rig.shard.act(rig.now, &letter).deliver(&mut rig.reader, rig.now);
    assert_eq!(rig.drain(), [] as [u64; 0]);
    rig.wait(50);
    assert_eq!(rig.shard.position(), id(1));
}
