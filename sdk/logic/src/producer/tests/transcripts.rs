//! One producer against scripted answers.

use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, Checked, Refusal};
use rsc_protocol::{EntryId, Generation, Incarnation, PAYLOAD_FIELD, Record, ShardIndex, shard_for_key};

use super::support::{routing, stream};
use crate::producer::SendError::{NotStored, Unknown};
use crate::producer::{
    Action, AppendId, Buffer, CallError, Cause, Config, LostWrites, Producer, Receipt, SendError,
};

const FIRST: EntryId = EntryId { ms: 9, seq: 0 };
const STORED: Result<Appended, CallError> = Ok(Appended::Stored { first: FIRST });

fn refused(refusal: Refusal) -> Result<Appended, CallError> {
    Ok(Appended::Refused(refusal))
}

fn fault(may_have_run: bool) -> Result<Appended, CallError> {
    Err(CallError { may_have_run, transient: true, detail: "down".into() })
}

fn down() -> Cause {
    Cause::RedisUnavailable("down".into())
}

/// A producer with a 10 s timeout, whose records are single letters.
struct Rig {
    producer: Producer<char>,
    now: Duration,
    calls: Vec<(AppendId, Append)>,
    done: Vec<(char, Result<Receipt, SendError>)>,
    losses: Vec<LostWrites>,
    fetches: usize,
    /// What the shards answer to a check, and how many they got.
    checked: Checked,
    checks: usize,
}

impl Rig {
    fn new(shards: u32) -> Self {
        Self::with(shards, Config::default())
    }

    fn with(shards: u32, config: Config) -> Self {
        let config = Config { timeout: Duration::from_secs(10), ..config };
        let producer = Producer::new(config, &routing(1, shards), 7);
        Self {
            producer,
            now: Duration::ZERO,
            calls: vec![],
            done: vec![],
            losses: vec![],
            fetches: 0,
            checked: Checked::Intact,
            checks: 0,
        }
    }

    /// Sends each letter under a key that belongs to `shard` of two.
    fn send(&mut self, shard: u32, letters: &str) {
        let fits = |key: &u8| shard_for_key(&[*key], 2.try_into().unwrap()).0 == shard;
        let key = (0..).find(fits).unwrap();
        for letter in letters.chars() {
            self.producer.enqueue(self.now, Record::new(letter.to_string()).with_key(vec![key]), letter);
        }
        self.wait(0);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        while let Some(action) = self.producer.poll(self.now) {
            match action {
                Action::Append(call, append) => self.calls.push((call, append)),
                Action::Done(letter, outcome) => self.done.push((letter, outcome)),
                Action::Check(call, _) => {
                    self.checks += 1;
                    self.producer.on_checked(self.now, call, Ok(self.checked));
                }
                Action::FetchRouting => self.fetches += 1,
                Action::LostWrites(loss) => self.losses.push(loss),
            }
        }
    }

    fn learn(&mut self, routing: &Routing) {
        self.producer.on_routing(routing);
        self.wait(0);
    }

    /// Answers the oldest call, which must carry exactly `letters`.
    #[track_caller]
    fn answer(&mut self, letters: &str, answer: Result<Appended, CallError>) -> Append {
        let (call, append) = self.calls.remove(0);
        let letter = |record: &Record| record.field(PAYLOAD_FIELD).unwrap()[0] as char;
        assert_eq!(append.records.iter().map(letter).collect::<String>(), letters);
        self.producer.on_answer(self.now, call, answer);
        self.wait(0);
        append
    }

    fn outcome(&self, letter: char) -> Result<EntryId, SendError> {
        let (_, outcome) = self.done.iter().find(|(done, _)| *done == letter).expect("an outcome");
        outcome.clone().map(|receipt| receipt.id)
    }
}

#[test]
fn records_that_arrive_during_a_call_form_the_next_batches() {
    let mut rig = Rig::with(1, Config { batch_records: 3, ..Config::default() });
    rig.send(0, "a");
    rig.send(0, "bcde");
    assert_eq!(rig.calls.len(), 1);
    let sequences = ["a", "bcd", "e"].map(|letters| rig.answer(letters, STORED).sequence);
    assert_eq!(sequences, [1, 2, 3]);
    assert_eq!(rig.outcome('d'), Ok(FIRST.plus(2)));
    assert!(rig.producer.is_settled());
}

#[test]
fn a_batch_is_bounded_in_bytes_but_holds_at_least_one_record() {
    for (batch_bytes, first) in [(20, "ab"), (1, "a")] {
        let mut rig = Rig::with(1, Config { batch_bytes, ..Config::default() });
        rig.send(0, "abc");
        rig.answer(first, STORED);
    }
}

#[test]
fn a_route_from_the_buffer_counts_only_for_the_same_shard_count() {
    for (buffer_shards, key) in [2, 5].into_iter().flat_map(|shards| (0..20).map(move |key| (shards, [key])))
    {
        let mut rig = Rig::new(5);
        let route = Buffer::new(100, buffer_shards).take(Some(&key), 1).unwrap().route();
        rig.producer.enqueue_routed(rig.now, Record::new("a").with_key(key.to_vec()), 'a', route);
        rig.wait(0);
        assert_eq!(rig.calls[0].0.shard(), shard_for_key(&key, 5.try_into().unwrap()));
    }
}

#[test]
fn a_producer_is_busy_only_while_every_shard_has_a_batch_and_a_timer_will_wake_it() {
    let mut rig = Rig::new(2);
    rig.send(0, "a");
    assert!(!rig.producer.is_busy());
    rig.send(1, "b");
    assert_eq!((rig.producer.is_busy(), rig.producer.next_timer()), (true, Some(Duration::from_secs(10))));
    rig.wait(10);
    assert_eq!((rig.producer.is_busy(), rig.calls.len()), (false, 2));
}

#[test]
fn an_undecided_batch_is_repeated_unchanged() {
    for undecided in [fault(true), Ok(Appended::NoGuard)] {
        let mut rig = Rig::new(1);
        rig.send(0, "a");
        let first = rig.answer("a", undecided);
        rig.send(0, "b");
        rig.wait(1);
        rig.answer("a", fault(false));
        rig.wait(1);
        assert_eq!(rig.answer("a", STORED), first);
    }
}

#[test]
fn a_timed_out_batch_is_voided_before_anything_later_is_sent() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    let first = rig.answer("a", fault(true));
    rig.wait(10);
    assert_eq!(rig.outcome('a'), Err(Unknown(down())));
    rig.send(0, "b");
    assert!(!rig.producer.is_settled());
    assert_eq!(rig.answer("", refused(Refusal::Voided)).sequence, first.sequence);
    assert_eq!(rig.answer("b", STORED).sequence, first.sequence + 1);
}

#[test]
fn a_void_settles_the_younger_records_of_its_batch() {
    for was_stored in [true, false] {
        let mut rig = Rig::new(1);
        rig.send(0, "x");
        rig.send(0, "a");
        rig.wait(5);
        rig.send(0, "b");
        rig.answer("x", STORED);
        rig.answer("ab", fault(true));
        rig.wait(5);
        if !was_stored {
            rig.answer("", refused(Refusal::Voided));
        }
        rig.answer(if was_stored { "" } else { "b" }, STORED);
        assert_eq!(rig.outcome('a'), Err(Unknown(down())));
        assert_eq!(rig.outcome('b'), Ok(FIRST.plus(was_stored.into())));
    }
}

#[test]
fn a_record_that_never_left_is_known_not_to_be_stored() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", fault(false));
    rig.wait(9);
    assert_eq!(rig.outcome('a'), Err(NotStored(down())));
    assert!(rig.calls.is_empty() && rig.producer.is_settled());
}

#[test]
fn a_lasting_refusal_by_redis_fails_at_once() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", Err(CallError { may_have_run: false, transient: false, detail: "ACL".into() }));
    assert_eq!(rig.outcome('a'), Err(NotStored(Cause::RedisRefused("ACL".into()))));
}

#[test]
fn pushback_is_retried_under_new_sequences_and_ends_as_retryable() {
    let full = Cause::ShardFull(stream(), ShardIndex(0));
    for (refusal, cause) in [(Refusal::Full, full), (Refusal::OutOfMemory, Cause::OutOfMemory)] {
        let mut rig = Rig::new(1);
        rig.send(0, "a");
        for sequence in 1..=9 {
            assert_eq!(rig.answer("a", refused(refusal)).sequence, sequence);
            assert!(rig.calls.is_empty());
            rig.wait(1);
        }
        assert_eq!(rig.outcome('a'), Err(NotStored(cause)));
        assert!(rig.outcome('a').unwrap_err().is_retryable());
    }
}

#[test]
fn a_new_generation_waits_for_every_old_batch_and_keeps_the_order_sent() {
    let mut rig = Rig::new(2);
    rig.send(0, "a");
    rig.send(1, "b");
    rig.send(0, "c");
    let old = rig.answer("a", refused(Refusal::Sealed));
    assert_eq!(rig.fetches, 1);
    rig.learn(&routing(2, 1));
    rig.send(1, "d");
    rig.answer("b", fault(true));
    rig.wait(1);
    assert_eq!(rig.answer("b", refused(Refusal::StaleGeneration)).generation, Generation(1));
    let new = rig.answer("abcd", STORED);
    assert_eq!((new.generation, new.sequence), (Generation(2), 1));
    assert_ne!(new.producer, old.producer);
}

#[test]
fn a_keyless_record_goes_back_to_its_origin_also_after_a_reshard() {
    let mut rig = Rig::new(7);
    rig.producer.enqueue_from(rig.now, Record::new("a"), 'a', ShardIndex(5));
    rig.wait(0);
    assert_eq!(rig.answer("a", refused(Refusal::Sealed)).shard.key.as_str(), "orders:5");
    rig.learn(&routing(2, 3));
    assert_eq!(rig.answer("a", STORED).shard.key.as_str(), "orders:2");
}

#[test]
fn a_seal_that_is_given_up_needs_no_new_routing() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", refused(Refusal::Sealed));
    rig.wait(1);
    rig.answer("a", STORED);
    assert_eq!(rig.outcome('a'), Ok(FIRST));
}

#[test]
fn a_seal_without_coordinators_says_that_they_are_down() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", refused(Refusal::Sealed));
    rig.producer.on_routing_error("no quorum".into());
    rig.wait(10);
    assert_eq!(rig.outcome('a'), Err(NotStored(Cause::NoRouting("no quorum".into()))));
}

#[test]
fn older_routing_is_ignored() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.learn(&routing(3, 1));
    rig.learn(&routing(2, 1));
    rig.learn(&Routing { incarnation: Incarnation(4), ..routing(9, 1) });
    rig.answer("a", refused(Refusal::StaleGeneration));
    assert_eq!(rig.answer("a", STORED).generation, Generation(3));
}

#[test]
fn a_batch_names_the_id_of_the_sequence_before_if_that_was_stored() {
    let mut rig = Rig::with(1, Config { batch_records: 1, ..Config::default() });
    rig.send(0, "abc");
    let answers = [
        ("a", STORED),
        ("b", refused(Refusal::Voided)),
        ("b", STORED),
        ("c", Ok(Appended::Gap)),
        ("c", STORED),
    ];
    let previous = answers.map(|(letters, answer)| rig.answer(letters, answer).previous);
    assert_eq!(previous, [None, Some(FIRST), None, Some(FIRST), None]);
}

#[test]
fn a_gap_is_reported_and_sending_goes_on_under_a_new_id() {
    let mut rig = Rig::new(1);
    rig.send(0, "ab");
    let old = rig.answer("ab", STORED);
    rig.send(0, "c");
    rig.checked = Checked::Lost;
    rig.answer("c", Ok(Appended::Gap));
    let last_stored = Some(FIRST.plus(1));
    assert_eq!(rig.losses, [LostWrites { stream: stream(), shard: ShardIndex(0), last_stored }]);
    let new = rig.answer("c", STORED);
    assert!(new.producer != old.producer && new.sequence == 1);
}

#[test]
fn a_gap_is_no_loss_if_the_shard_has_rightly_forgotten_a_suspended_producer() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", STORED);
    rig.send(0, "b");
    rig.answer("b", Ok(Appended::Gap));
    rig.answer("b", STORED);
    assert_eq!(rig.losses, []);
}

#[test]
fn a_busy_queue_is_never_checked_and_a_quiet_one_once() {
    let mut rig = Rig::new(1);
    for _ in 0..5 {
        rig.send(0, "a");
        rig.answer("a", STORED);
        rig.wait(9);
    }
    assert_eq!(rig.checks, 0);
    (0..60).for_each(|_| rig.wait(1));
    assert_eq!((rig.checks, rig.producer.next_timer()), (1, None));
}

#[test]
fn a_loss_is_told_once_after_a_reshard_an_announcement_or_at_the_close() {
    let occasions: [fn(&mut Rig); 3] = [
        |rig| {
            rig.learn(&routing(2, 1));
            rig.send(0, "b");
            rig.answer("b", STORED);
        },
        |rig| rig.learn(&Routing { loss_count: 1, ..routing(1, 1) }),
        |rig| rig.producer.check_before_closing(rig.now),
    ];
    for occasion in occasions {
        let mut rig = Rig::new(1);
        rig.send(0, "a");
        rig.answer("a", STORED);
        rig.wait(60);
        rig.checked = Checked::NoGuard;
        occasion(&mut rig);
        rig.wait(1);
        rig.checked = Checked::Lost;
        (0..3).for_each(|_| rig.wait(1));
        assert_eq!(
            rig.losses,
            [LostWrites { stream: stream(), shard: ShardIndex(0), last_stored: Some(FIRST) }]
        );
    }
}

#[test]
fn a_batch_that_is_stored_after_a_check_found_no_guard_has_a_notice_of_its_own() {
    let mut rig = Rig::new(1);
    for (letter, checked, loss_count) in [("a", Checked::NoGuard, 1), ("b", Checked::Lost, 2)] {
        rig.send(0, letter);
        rig.answer(letter, STORED);
        rig.checked = checked;
        rig.learn(&Routing { loss_count, ..routing(1, 1) });
        rig.wait(0);
        assert_eq!(rig.losses.len() as u64, loss_count);
    }
}

#[test]
fn an_idle_queue_takes_a_new_id_before_the_shard_forgets_it() {
    let mut rig = Rig::new(1);
    let sequences = [("a", 0), ("b", 7000), ("c", 7000), ("d", 7200)].map(|(letter, idle)| {
        rig.wait(idle);
        rig.send(0, letter);
        rig.answer(letter, STORED).sequence
    });
    assert_eq!(sequences, [1, 2, 3, 1]);
}

#[test]
fn a_removed_shard_is_not_taken_for_a_deleted_stream() {
    for vanished in [Appended::Gone, Appended::NoGuard] {
        let mut rig = Rig::new(2);
        rig.send(1, "a");
        rig.learn(&routing(2, 1));
        rig.answer("a", Ok(vanished));
        rig.answer("a", STORED);
        assert_eq!(rig.outcome('a'), Ok(FIRST));
    }
}

#[test]
fn a_recreated_stream_is_never_written_to() {
    let mut rig = Rig::new(1);
    rig.send(0, "a");
    rig.answer("a", Ok(Appended::Gone));
    rig.learn(&Routing { incarnation: Incarnation(20), ..routing(15, 2) });
    rig.send(0, "b");
    rig.wait(1);
    for letter in ['a', 'b'] {
        assert_eq!(rig.outcome(letter), Err(NotStored(Cause::StreamDeleted(stream()))));
    }
    assert!(rig.calls.is_empty());
}

#[test]
fn sends_fail_at_once_while_the_stream_has_no_shards() {
    let mut rig = Rig::new(1);
    rig.learn(&routing(2, 0));
    rig.send(0, "a");
    assert_eq!(rig.outcome('a'), Err(NotStored(Cause::NoShards(stream()))));
    rig.learn(&routing(3, 1));
    rig.send(0, "b");
    rig.answer("b", STORED);
}

#[test]
fn a_stopped_producer_starts_nothing_but_still_tells_the_truth() {
    let mut rig = Rig::with(2, Config { stop_on_failure: true, ..Config::default() });
    rig.send(0, "a");
    rig.answer("a", refused(Refusal::OutOfMemory));
    rig.now += Duration::from_secs(10);
    rig.producer.enqueue(rig.now, Record::new("b"), 'b');
    rig.wait(0);
    assert_eq!(rig.outcome('a'), Err(NotStored(Cause::OutOfMemory)));
    assert_eq!(rig.outcome('b'), Err(NotStored(Cause::EarlierFailure)));

    let mut rig = Rig::with(2, Config { stop_on_failure: true, ..Config::default() });
    rig.send(0, "a");
    rig.wait(5);
    rig.send(1, "b");
    rig.send(1, "c");
    rig.wait(5);
    rig.answer("a", STORED);
    rig.answer("b", STORED);
    assert_eq!(rig.outcome('a'), Err(Unknown(Cause::TimedOut)));
    assert_eq!(rig.outcome('b'), Ok(FIRST));
    assert_eq!(rig.outcome('c'), Err(NotStored(Cause::EarlierFailure)));
    assert!(rig.calls.is_empty());
}

#[test]
fn one_weight_bounds_both_bytes_and_records() {
    let config = Config { buffer_bytes: 1000, buffer_records: 300, ..Config::default() };
    assert_eq!([0, 50, 5000].map(|size| config.weight(size)), [3, 50, 900]);
    for buffer_records in [1, 3, 7, 300, 1000] {
        let config = Config { buffer_records, ..config };
        assert_eq!(config.capacity() / config.weight(0), buffer_records);
    }
    assert!(Config { buffer_records: 0, ..config }.validate().unwrap_err().contains("buffer_records"));
    assert!(Config { timeout: Duration::MAX, ..config }.validate().unwrap_err().contains("timeout"));
}
