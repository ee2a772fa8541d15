use std::time::Duration;

use rsc_protocol::shard::{Buried, Denied};
use rsc_protocol::{GrantEpoch, Record};

use super::model::{Reply, Shard, grant, id};
use super::ms;
use crate::consumer::bounds::{READ_AHEAD_BYTES, WINDOW_RECORDS};
use crate::consumer::{Durability, End, Failure, Loss, Reader, ReaderConfig, ReaderEvent, Request, Ticket};

struct Rig {
    shard: Shard,
    reader: Reader,
    now: Duration,
}

fn reader(epoch: u64, parallelism: usize) -> Reader {
    Reader::new(grant(epoch), ReaderConfig { batch_size: 100, parallelism, retry: (ms(100), ms(400)) }, 7)
}

impl Rig {
    /// A shard with one record for each letter of `keys`, which is its key.
    fn new(keys: &str, parallelism: usize) -> Self {
        let mut rig = Self { shard: Shard::default(), reader: reader(5, parallelism), now: ms(1000) };
        rig.append(keys);
        rig
    }

    fn append(&mut self, keys: &str) {
        keys.chars().for_each(|key| self.shard.append(Record::new("").with_key(key.to_string())));
    }

    /// Answers requests, in no time, until there is none.
    fn run(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        while let Some(request) = self.reader.poll_request(self.now) {
            self.shard.run(&request).deliver(&mut self.reader, self.now);
            requests.push(request);
            assert!(requests.len() < 100, "a hot loop: {:?}", requests.last());
        }
        requests
    }

    fn wait(&mut self, millis: u64) -> Vec<Request> {
        self.now += ms(millis);
        self.run()
    }

    fn try_take(&mut self, most: usize) -> Option<(Vec<u64>, Ticket)> {
        let mut ids = Vec::new();
        let ticket = self.reader.take(self.now, most, |entry, _| ids.push(entry.id.ms))?;
        Some((ids, ticket))
    }

    fn next(&mut self, most: usize) -> Option<(Vec<u64>, Ticket)> {
        self.try_take(most).or_else(|| {
            self.run();
            self.try_take(most)
        })
    }

    #[track_caller]
    fn take(&mut self, expected: u64) -> Ticket {
        let (ids, ticket) = self.next(1).expect("a record");
        assert_eq!(ids, [expected]);
        ticket
    }

    #[track_caller]
    fn handle(&mut self, expected: u64) {
        let ticket = self.take(expected);
        self.reader.ack(self.now, ticket);
    }

    fn drain(&mut self) -> Vec<u64> {
        let mut handled = Vec::new();
        while let Some((ids, ticket)) = self.next(1) {
            handled.extend(ids);
            self.reader.ack(self.now, ticket);
        }
        handled
    }

    /// One request whose answer takes `millis`.
    fn slow_trip(&mut self, millis: u64) {
        let reply = self.shard.run(&self.reader.poll_request(self.now).expect("a request"));
        self.now += ms(millis);
        reply.deliver(&mut self.reader, self.now);
    }

    fn events(&mut self) -> Vec<ReaderEvent> {
        std::iter::from_fn(|| self.reader.poll_event()).collect()
    }
}

#[test]
fn acknowledgements_share_one_commit_that_carries_the_count() {
    let mut rig = Rig::new("abcde", 1);
    assert_eq!(rig.drain(), [1, 2, 3, 4, 5]);
    assert_eq!(rig.shard.position, id(0));
    assert_eq!(rig.wait(50).len(), 1);
    assert_eq!((rig.shard.position, rig.shard.entries_read), (id(5), 5));
}

#[test]
fn an_awaited_acknowledgement_is_committed_at_once() {
    let mut rig = Rig::new("ab", 2);
    let (first, second) = (rig.take(1), rig.take(2));
    let place = second.place();
    rig.reader.ack(rig.now, second);
    rig.run();
    assert_eq!(rig.reader.durability(place), Durability::Pending);
    rig.reader.ack(rig.now, first);
    rig.run();
    assert_eq!(rig.reader.durability(place), Durability::Committed);
}

#[test]
fn a_key_waits_for_its_last_record_while_other_keys_go_on_up_to_the_bound() {
    let mut rig = Rig::new("aabcd", 3);
    let (a, b, _c) = (rig.take(1), rig.take(3), rig.take(4));
    assert!(rig.next(1).is_none());
    rig.reader.ack(rig.now, b);
    rig.handle(5);
    assert!(rig.next(1).is_none());
    rig.reader.ack(rig.now, a);
    rig.handle(2);
}

#[test]
fn a_failed_record_comes_again_after_a_capped_pause_and_holds_its_order() {
    let mut rig = Rig::new("ab", 1);
    for (attempt, pause) in (1..).zip([100, 200, 400, 400]) {
        let ticket = rig.take(1);
        assert_eq!(ticket.attempt(), attempt);
        rig.reader.fail(rig.now, ticket);
        rig.wait(pause * 3 / 4 - 1);
        assert!(rig.next(1).is_none());
        rig.wait(pause / 4 + 1);
    }
    assert_eq!(rig.drain(), [1, 2]);
}

#[test]
fn a_batch_is_consecutive_and_fails_as_one() {
    let mut rig = Rig::new("abcde", 1);
    rig.run();
    let (ids, ticket) = rig.next(3).unwrap();
    assert_eq!(ids, [1, 2, 3]);
    assert!(rig.next(3).is_none());
    rig.reader.fail(rig.now, ticket);
    rig.wait(100);
    let (ids, ticket) = rig.next(3).unwrap();
    assert_eq!(ids, [1, 2, 3]);
    rig.reader.ack(rig.now, ticket);
    assert_eq!(rig.next(3).unwrap().0, [4, 5]);
}

#[test]
fn a_deposed_reader_hands_out_nothing_from_its_buffer_once_its_proof_is_old() {
    let mut rig = Rig::new("abc", 1);
    let ticket = rig.take(1);
    let place = ticket.place();
    rig.shard.epoch = GrantEpoch(6);
    rig.now += ms(250);
    rig.reader.ack(rig.now, ticket);
    assert!(rig.next(1).is_none());
    assert_eq!((rig.reader.end(), rig.reader.durability(place)), (Some(End::Lost), Durability::Abandoned));
    assert_eq!(rig.shard.position, id(0));
}

#[test]
fn an_answer_that_lay_in_the_socket_of_a_frozen_process_proves_nothing() {
    let mut rig = Rig::new("abc", 1);
    rig.slow_trip(1);
    rig.slow_trip(20_000);
    assert!(rig.try_take(1).is_none());
}

#[test]
fn round_trips_longer_than_a_proof_still_make_progress() {
    let mut rig = Rig::new("abc", 1);
    (0..3).for_each(|_| rig.slow_trip(600));
    assert!(rig.try_take(1).is_some());
}

#[test]
fn a_fetch_over_another_connection_is_dropped_until_the_next_claim() {
    let mut rig = Rig::new("a", 1);
    rig.handle(1);
    rig.append("b");
    rig.shard.link += 1;
    rig.reader.ring();
    assert!(rig.next(1).is_none());
    assert!(matches!(&rig.wait(10)[0], Request::Claim(claim) if claim.seen == Some(id(1))));
    assert_eq!((rig.drain(), rig.events()), (vec![2], vec![]));
}

#[test]
fn new_records_under_the_ids_of_lost_ones_are_read_even_if_the_last_is_the_same() {
    let mut rig = Rig::new("a", 1);
    let dump = rig.shard.clone();
    rig.append("bc");
    assert_eq!(rig.drain(), [1, 2, 3]);
    rig.wait(50);
    rig.shard = Shard { link: 1, ..dump };
    rig.append("xc");
    rig.reader.ring();
    (0..2).for_each(|_| _ = rig.wait(100));
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::RolledBack { seen: id(3), position: id(0) })]);
    assert_eq!(rig.drain(), [1, 2, 3]);
}

#[test]
fn a_record_comes_again_if_redis_has_lost_its_dead_letter() {
    for (has_letter, expected) in [(true, vec![2]), (false, vec![1, 2])] {
        let mut rig = Rig::new("ab", 1);
        let ticket = rig.take(1);
        rig.reader.give_up(id(1), 1, "odd");
        rig.reader.ack(rig.now, ticket);
        assert!(rig.reader.poll_errand(rig.now).is_some());
        rig.reader.on_buried(rig.now, Ok(Buried::Stored(id(9))));
        rig.shard.acked.extend(has_letter.then_some(id(1)));
        rig.shard.link += 1;
        rig.reader.ring();
        rig.run();
        rig.wait(100);
        assert_eq!(rig.drain(), expected);
    }
}

#[test]
fn a_rollback_is_reported_and_nothing_appended_after_it_is_skipped_or_overtakes_a_record_in_hand() {
    let mut rig = Rig::new("a", 4);
    let replica = rig.shard.clone();
    rig.append("bc");
    (1..=2).for_each(|number| rig.handle(number));
    let in_hand = rig.take(3);
    rig.shard = Shard { link: 1, ..replica };
    rig.append("c");
    rig.wait(1000);
    rig.wait(100);
    assert_eq!(rig.events(), [ReaderEvent::DataLoss(Loss::RolledBack { seen: id(3), position: id(0) })]);
    assert!(rig.next(1).is_none());
    rig.reader.ack(rig.now, in_hand);
    assert_eq!(rig.drain(), [1, 2]);
}

#[test]
fn a_commit_that_redis_forgot_is_made_again() {
    let mut rig = Rig::new("ab", 1);
    let replica = rig.shard.clone();
    rig.drain();
    rig.wait(50);
    rig.shard = Shard { link: 1, ..replica };
    rig.wait(1000);
    rig.wait(10);
    assert_eq!((rig.shard.position, rig.shard.entries_read, rig.drain()), (id(2), 2, vec![]));
}

#[test]
fn trimmed_records_are_reported() {
    let mut rig = Rig::new("a", 1);
    rig.shard.missed = 3;
    rig.handle(1);
    rig.shard.missed = 4;
    rig.wait(50);
    assert_eq!(rig.events(), [3, 4].map(|count| ReaderEvent::DataLoss(Loss::Removed { count })));
}

#[test]
fn no_kind_of_request_that_keeps_failing_makes_a_hot_loop() {
    let kinds: [fn(&Request) -> bool; 3] = [
        |request| matches!(request, Request::Claim(_)),
        |request| matches!(request, Request::Fetch(_)),
        |request| matches!(request, Request::Commit(_)),
    ];
    for (fails, failure) in
        kinds.into_iter().flat_map(|kind| [(kind, Failure::Redis), (kind, Failure::Denied(Denied::NoGuard))])
    {
        let mut rig = Rig::new("ab", 1);
        rig.handle(1);
        rig.shard.link += 1;
        rig.reader.ring();
        let (mut requests, until) = (0, rig.now + ms(60_000));
        while rig.now < until {
            rig.now = rig.now.max(rig.reader.wake_at(rig.now).unwrap());
            let request = rig.reader.poll_request(rig.now).unwrap();
            let reply =
                if fails(&request) { Reply::failed(&request, failure) } else { rig.shard.run(&request) };
            reply.deliver(&mut rig.reader, rig.now);
            requests += 1;
            assert!(requests < 400);
        }
        rig.wait(1000);
        assert_eq!((rig.shard.position, rig.drain()), (id(1), vec![2]));
    }
}

#[test]
fn orphans_come_first_and_are_not_counted_twice() {
    let mut rig = Rig::new("abcde", 1);
    rig.shard.orphan([2, 4, 5]);
    rig.shard.entries.remove(&id(5));
    rig.append("fg");
    rig.handle(2);
    rig.wait(50);
    assert_eq!(rig.shard.pending, [id(4), id(5)].into());
    assert_eq!(rig.drain(), [4, 6, 7]);
    rig.wait(50);
    assert_eq!((rig.shard.pending.len(), rig.shard.entries_read), (0, 7));
}

#[test]
fn a_commit_of_orphans_that_redis_rolled_back_is_repeated() {
    let mut rig = Rig::new("ab", 1);
    rig.shard.orphan([1, 2]);
    assert_eq!(rig.drain(), [1, 2]);
    rig.wait(50);
    assert!(rig.shard.pending.is_empty());

    rig.shard.orphan([1, 2]);
    rig.shard.link += 1;
    rig.wait(1000);
    rig.wait(100);
    assert_eq!((rig.drain(), rig.shard.pending.len()), (vec![], 0));
}

#[test]
fn a_pending_id_whose_entry_was_deleted_is_cleared() {
    let mut rig = Rig::new("a", 1);
    rig.shard.orphan([1]);
    rig.shard.entries.clear();
    rig.run();
    rig.wait(50);
    assert!(rig.shard.pending.is_empty());
}

#[test]
fn reading_stops_at_the_cut_and_is_finished_only_when_that_is_final_and_committed() {
    let mut rig = Rig::new("abcd", 1);
    rig.shard.cut = Some(id(2));
    rig.handle(1);
    let last = rig.take(2);
    rig.shard.published = true;
    rig.wait(1000);
    rig.reader.ack(rig.now, last);
    assert_eq!(rig.events(), []);
    assert_eq!((rig.drain(), rig.events(), rig.shard.position), (vec![], vec![ReaderEvent::Finished], id(2)));
}

#[test]
fn records_before_the_cut_that_come_back_with_an_old_primary_are_read() {
    let mut rig = Rig::new("a", 1);
    (rig.shard.cut, rig.shard.published) = (Some(id(3)), true);
    assert_eq!((rig.drain(), rig.events()), (vec![1], vec![ReaderEvent::Finished]));
    rig.append("bc");
    rig.shard.link += 1;
    rig.wait(1000);
    rig.wait(100);
    assert_eq!((rig.drain(), rig.shard.position), (vec![2, 3], id(3)));
}

#[test]
fn a_seal_that_is_given_up_finishes_nothing_and_skips_nothing() {
    let mut rig = Rig::new("abc", 1);
    rig.shard.cut = Some(id(1));
    assert_eq!(rig.drain(), [1]);
    rig.wait(1000);
    rig.shard.cut = None;
    rig.reader.ring();
    assert_eq!((rig.drain(), rig.events()), (vec![2, 3], vec![]));
}

#[test]
fn a_record_appended_between_the_read_and_the_seal_is_not_left_behind() {
    let mut rig = Rig::new("", 1);
    rig.slow_trip(0);
    let Some(request) = rig.reader.poll_request(rig.now) else { panic!("no fetch") };
    let Reply::Fetched(Ok(mut fetched)) = rig.shard.run(&request) else { panic!("no answer") };
    rig.append("a");
    (rig.shard.cut, rig.shard.published) = (Some(id(1)), true);
    (fetched.cut, fetched.generation) = (Some(id(1)), fetched.generation.next());
    rig.reader.on_fetched(rig.now, Ok(fetched));
    assert_eq!((rig.events(), rig.drain()), (vec![], vec![1]));
}

#[test]
fn an_answer_that_was_cut_short_for_its_size_does_not_show_the_end_of_a_sealed_shard() {
    let mut rig = Rig::new(&"a".repeat(20), 1);
    (rig.shard.cut, rig.shard.published) = (Some(id(20)), true);
    while let Some(request) = rig.reader.poll_request(rig.now) {
        let mut reply = rig.shard.run(&request);
        if let Reply::Fetched(Ok(fetched)) = &mut reply {
            fetched.abridged = fetched.entries.len() > 2;
            fetched.entries.truncate(2);
        }
        reply.deliver(&mut rig.reader, rig.now);
    }
    assert_eq!(rig.drain(), Vec::from_iter(1..=20));
}

#[test]
fn a_shard_whose_last_records_were_trimmed_still_finishes() {
    let mut rig = Rig::new("ab", 1);
    rig.shard.entries.clear();
    (rig.shard.cut, rig.shard.published) = (Some(id(2)), true);
    rig.run();
    assert_eq!(rig.events(), [ReaderEvent::Finished]);
}

#[test]
fn a_revoke_waits_only_for_what_is_in_hand_and_the_next_owner_skips_what_was_acknowledged() {
    let mut rig = Rig::new("abcde", 4);
    rig.handle(1);
    let (failing, in_hand) = (rig.take(2), rig.take(3));
    rig.reader.fail(rig.now, failing);
    rig.reader.revoke();
    assert!(rig.next(1).is_none() && rig.reader.end().is_none());
    rig.reader.ack(rig.now, in_hand);
    rig.run();
    assert_eq!((rig.reader.end(), rig.shard.position), (Some(End::Released), id(1)));
    rig.reader = reader(6, 1);
    assert_eq!(rig.drain(), [2, 4, 5]);
    rig.wait(50);
    assert_eq!(rig.shard.entries_read, 5);
}

#[test]
fn a_revoked_reader_with_a_record_in_hand_still_notices_a_fence() {
    let mut rig = Rig::new("a", 1);
    let _stuck = rig.take(1);
    rig.reader.revoke();
    rig.shard.epoch = GrantEpoch(6);
    rig.wait(1000);
    assert_eq!(rig.reader.end(), Some(End::Lost));
}

#[test]
fn a_revoke_with_nothing_to_commit_needs_no_redis() {
    let mut rig = Rig::new("a", 1);
    assert!(rig.reader.poll_request(rig.now).is_some());
    rig.reader.revoke();
    assert_eq!(rig.reader.end(), Some(End::Released));
}

#[test]
fn a_ring_during_a_fetch_is_not_lost_and_a_sweep_finds_what_no_bell_announced() {
    let mut rig = Rig::new("", 1);
    rig.slow_trip(0);
    let reply = rig.shard.run(&rig.reader.poll_request(rig.now).unwrap());
    rig.append("a");
    rig.reader.ring();
    reply.deliver(&mut rig.reader, rig.now);
    assert_eq!(rig.drain(), [1]);
    rig.append("b");
    assert!(rig.drain().is_empty());
    rig.wait(1000);
    assert_eq!(rig.drain(), [2]);
    rig.append("c");
    rig.wait(25);
    assert_eq!(rig.drain(), [3]);
}

#[test]
fn idle_readers_sweep_together_and_within_a_second() {
    let next_sweep = |began| {
        let mut rig = Rig { now: ms(began), ..Rig::new("", 1) };
        rig.run();
        let at = rig.reader.wake_at(rig.now).unwrap();
        assert!((rig.now + ms(750)..=rig.now + ms(1000)).contains(&at), "{at:?} after {began} ms");
        at
    };
    let times = std::collections::BTreeSet::from_iter((1000..2000).map(next_sweep));
    assert!(times.len() <= 20, "{} wake-ups", times.len());
}

#[test]
fn an_idle_reader_sweeps_twice_a_minute_and_within_a_second_again_after_a_record() {
    let mut rig = Rig::new("", 1);
    let mut sweeps = 0;
    while rig.now < ms(600_000) {
        rig.run();
        (rig.now, sweeps) = (rig.reader.wake_at(rig.now).unwrap(), sweeps + 1);
    }
    assert!((20..35).contains(&sweeps), "{sweeps}");
    rig.run();
    rig.append("a");
    rig.reader.ring();
    assert_eq!(rig.drain(), [1]);
    rig.append("b");
    rig.wait(1000);
    assert_eq!(rig.drain(), [2]);
}

#[test]
fn one_stuck_record_bounds_how_far_the_others_get() {
    let mut rig = Rig::new(&format!("a{}", "b".repeat(3 * WINDOW_RECORDS)), 2);
    let _stuck = rig.take(1);
    assert!((WINDOW_RECORDS / 2..WINDOW_RECORDS).contains(&rig.drain().len()));
}

#[test]
fn large_records_are_fetched_no_faster_than_the_shard_s_share_of_memory_allows() {
    for (readers, most) in [(1, READ_AHEAD_BYTES >> 20), (1024, 1)] {
        let mut rig = Rig::new("", 1);
        let large = Record::new(vec![0; 1 << 20]);
        (0..200).for_each(|_| rig.shard.append(large.clone()));
        rig.reader.share_among(readers);
        let asked = rig
            .run()
            .into_iter()
            .map(|request| if let Request::Fetch(fetch) = request { fetch.count } else { 0 });
        assert!((1..=most).contains(&asked.sum()));
        assert_eq!(rig.drain().len(), 200);
    }
}

#[test]
fn records_that_turn_large_are_not_kept_beyond_the_share() {
    let mut rig = Rig::new(&"a".repeat(20), 1);
    rig.reader.share_among(1024);
    rig.drain();
    let large = Record::new(vec![0; 1 << 20]);
    (0..3).for_each(|_| rig.shard.append(large.clone()));
    rig.reader.ring();
    let (ids, ticket) = rig.next(100).unwrap();
    rig.reader.ack(rig.now, ticket);
    assert_eq!((ids, rig.drain()), (vec![21], vec![22, 23]));
}

#[test]
fn records_that_turn_too_large_for_one_reply_are_read_a_few_at_a_time() {
    let mut rig = Rig::new(&"a".repeat(200), 1);
    rig.drain();
    rig.append(&"a".repeat(100));
    rig.reader.ring();
    let mut handled = Vec::new();
    for _ in 0..100 {
        if let Some((ids, ticket)) = rig.try_take(100) {
            handled.extend(ids);
            rig.reader.ack(rig.now, ticket);
        }
        let Some(request) = rig.reader.poll_request(rig.now) else {
            rig.now += ms(10);
            continue;
        };
        let reply = match &request {
            Request::Fetch(fetch) if fetch.count > 20 => Reply::failed(&request, Failure::Redis),
            _ => rig.shard.run(&request),
        };
        reply.deliver(&mut rig.reader, rig.now);
    }
    assert_eq!(handled, Vec::from_iter(201..=300));
}
