//! Readers share a shard by ranges of key hashes.

use rsc_protocol::{KeyHash, KeyRange};

use super::rig::{Rig, key_reader};
use crate::consumer::tests::support::{id, ms};
use crate::consumer::{GrantEnd, ReaderEvent};
use crate::limits::WINDOW_RECORDS;

/// A range that has the key `a` alone among the letters, and the two beside it.
fn around_a() -> [KeyRange; 3] {
    let point = KeyHash::of(Some(b"a")).point();
    let (below, rest) = KeyRange::ALL.split_at(point).unwrap();
    let (a, above) = rest.split_at(point + 1).unwrap();
    [below, a, above]
}

#[test]
fn records_of_other_slices_do_not_use_up_the_window() {
    let mut rig = Rig::by_key(&format!("a{}a", "b".repeat(10 * WINDOW_RECORDS)), 1);
    rig.reader = key_reader(5, around_a()[1], 1);
    while rig
        .reader
        .poll_request(rig.now)
        .map(|it| rig.shard.run(rig.now, &it).deliver(&mut rig.reader, rig.now))
        .is_some()
    {}
    assert_eq!(rig.try_take(10).unwrap().0, [1, 10 * WINDOW_RECORDS as u64 + 2]);
}

#[test]
fn a_merge_of_slices_at_different_positions_repeats_nothing_and_lag_stays_exact() {
    let mut rig = Rig::by_key("abcabc", 1);
    rig.reader = key_reader(5, around_a()[1], 1);
    assert_eq!(rig.drain(), [1, 4]);
    rig.reader.revoke();
    rig.run();
    assert_eq!(rig.reader.end(), Some(GrantEnd::Released));
    assert_eq!((rig.shard.position(), rig.shard.group().lag), (id(0), Some(4)));

    rig.append("a");
    rig.reader = key_reader(6, KeyRange::ALL, 1);
    assert_eq!(rig.drain(), [2, 3, 5, 6, 7]);
    rig.wait(50);
    assert_eq!((rig.shard.position(), rig.shard.group().lag), (id(7), Some(0)));
}

#[test]
fn records_without_a_key_stay_in_order_at_any_parallelism() {
    let mut rig = Rig::by_key("", 8);
    (0..2).for_each(|_| rig.shard.append(rsc_protocol::Record::new("")));
    let first = rig.take(1);
    assert!(rig.next(1).is_none());
    rig.reader.ack(rig.now, first);
    rig.handle(2);
}

#[test]
fn a_backlog_is_reported_at_once_with_the_point_that_halves_it_and_so_is_its_end() {
    let mut rig = Rig::by_key(&"aaabcd".repeat(20), 1);
    let handle = rig.take(1);
    assert_eq!((rig.events(), rig.reader.progress(rig.now).load), (vec![], None));
    rig.now += ms(10);
    rig.reader.ack(rig.now, handle);
    rig.run();
    assert_eq!(rig.events(), [ReaderEvent::LoadChanged]);
    let load = rig.reader.progress(rig.now).load.unwrap();
    assert_eq!(load.backlog_ms, 1190);
    let below =
        "aaabcd".bytes().filter(|key| KeyHash::of(Some(&[*key])).point() < load.split_at.unwrap()).count();
    assert!((2..=4).contains(&below), "{below} of 6 lie below the point");

    rig.drain();
    assert_eq!(rig.events(), [ReaderEvent::LoadChanged]);
    let load = rig.reader.progress(rig.now).load.unwrap();
    assert_eq!((load.backlog_ms, load.busy_percent), (0, 0));
}

#[test]
fn a_backlog_is_reported_again_when_it_has_doubled() {
    let mut rig = Rig::by_key(&"ab".repeat(11), 1);
    let handle = rig.take(1);
    rig.now += ms(10);
    rig.reader.ack(rig.now, handle);
    let reports = [0, 10, 1, 21, 1].map(|pairs| {
        rig.append(&"ab".repeat(pairs));
        rig.reader.on_notification();
        rig.run();
        rig.events().len()
    });
    assert_eq!(reports, [1, 0, 1, 0, 1]);
}

#[test]
fn one_key_cannot_be_split_and_fast_handlers_are_no_backlog() {
    for (keys, micros, has_backlog) in [("a", 10_000, true), ("ab", 1, false)] {
        let mut rig = Rig::by_key(&keys.repeat(5000), 1);
        for number in 1..=3 {
            let handle = rig.take(number);
            rig.now += std::time::Duration::from_micros(micros);
            rig.reader.ack(rig.now, handle);
            rig.wait(400);
        }
        rig.wait(400);
        let load = rig.reader.progress(rig.now).load.unwrap();
        assert_eq!((load.backlog_ms > 0, load.split_at), (has_backlog, None));
    }
}
