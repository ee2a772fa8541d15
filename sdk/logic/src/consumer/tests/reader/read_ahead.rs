//! The bounds on what a reader buffers.

use rsc_protocol::Record;
use rsc_protocol::shard::ReadPlan;

use super::rig::Rig;
use crate::consumer::tests::support::{Reply, ms};
use crate::consumer::{Request, RequestError};
use crate::limits::{LARGE_ENTRY_BYTES, READ_AHEAD_BYTES, WINDOW_RECORDS};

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
fn a_backlog_with_no_size_hint_passes_through_a_script_only_if_its_entries_are_small() {
    for (bytes, is_scripted) in [(LARGE_ENTRY_BYTES / 2, true), (LARGE_ENTRY_BYTES, false)] {
        let mut rig = Rig::new("", 1);
        (0..50).for_each(|_| rig.shard.append(Record::new(vec![0; bytes])));
        let uses_script =
            |it: &Request| matches!(it, Request::Fetch(it) if matches!(it.plan(), ReadPlan::Stepwise(_)));
        assert_eq!((rig.run().iter().any(uses_script), rig.drain().len()), (is_scripted, 50));
    }
}

#[test]
fn records_that_turn_large_are_not_kept_beyond_the_share() {
    let mut rig = Rig::new(&"a".repeat(20), 1);
    rig.reader.share_among(1024);
    rig.drain();
    let large = Record::new(vec![0; 1 << 20]);
    (0..3).for_each(|_| rig.shard.append(large.clone()));
    rig.reader.on_notification();
    let (ids, handle) = rig.next(100).unwrap();
    rig.reader.ack(rig.now, handle);
    assert_eq!((ids, rig.drain()), (vec![21], vec![22, 23]));
}

#[test]
fn records_that_turn_too_large_for_one_reply_are_read_a_few_at_a_time() {
    let mut rig = Rig::new(&"a".repeat(200), 1);
    rig.drain();
    rig.append(&"a".repeat(100));
    rig.reader.on_notification();
    let mut handled = Vec::new();
    for _ in 0..100 {
        if let Some((ids, handle)) = rig.try_take(100) {
            handled.extend(ids);
            rig.reader.ack(rig.now, handle);
        }
        let Some(request) = rig.reader.poll_request(rig.now) else {
            rig.now += ms(10);
            continue;
        };
        let reply = match &request {
            Request::Fetch(fetch) if fetch.count > 20 => Reply::failed(&request, RequestError::Redis),
            _ => rig.shard.run(rig.now, &request),
        };
        reply.deliver(&mut rig.reader, rig.now);
    }
    assert_eq!(handled, Vec::from_iter(201..=300));
}
