//! A redriven record joins its key's queue, and gets a sequence there.

use super::rig::{Rig, reader};
use crate::consumer::tests::support::id;

#[test]
fn a_redriven_record_comes_after_its_keys_earlier_ones_in_either_order() {
    for mut rig in [Rig::new("aba", 1), Rig::new("aba", 4), Rig::by_key("aba", 1)] {
        let redriven = rig.shard.redrive(9, "a");
        assert_eq!(rig.drain(), [1, 2, 3, redriven.ms]);
        assert!(rig.shard.held().is_empty());
    }
}

#[test]
fn a_redriven_records_sequence_lies_between_its_neighbours_also_if_a_failure_lets_it_go_first() {
    for failing in [None, Some(1), Some(3)] {
        let mut rig = Rig::by_key("aaaa", 1);
        let redriven = [9, 10].map(|now| rig.shard.redrive(now, "a"));
        let (mut sequences, mut to_fail) = (Vec::new(), failing);
        for _ in 0..20 {
            while let Some((ids, handle)) = rig.next(1) {
                if to_fail.take_if(|failing| *failing == ids[0]).is_some() {
                    rig.reader.fail_with(rig.now, handle, "down");
                } else {
                    sequences.extend(rig.reader.sequences(&handle));
                    rig.reader.ack(rig.now, handle);
                }
            }
            rig.wait(100);
        }
        assert_eq!(sequences.len(), 4 + redriven.len());
        assert!(sequences.is_sorted_by(|a, b| a < b), "{failing:?} failed: {sequences:#?}");
    }
}

#[test]
fn a_redriven_records_sequence_is_above_one_that_was_handled_and_trimmed_before_its_commit() {
    let mut rig = Rig::new("a", 1);
    let handle = rig.take(1);
    let handled = rig.reader.sequences(&handle).next().unwrap();
    rig.reader.ack(rig.now, handle);
    let redriven = rig.shard.redrive(9, "a");
    // A record of the next generation pushes it out, so the reader finds nothing after its position.
    rig.shard.publish(id(1));
    rig.shard.overflow(1);
    rig.reader = reader(6, 1);
    let handle = rig.take(redriven.ms);
    assert!(rig.reader.sequences(&handle).next().unwrap() > handled);
}
