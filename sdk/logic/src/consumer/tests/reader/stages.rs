//! A stage settles a record only together with its outputs.

use rsc_protocol::{EncodedRecord, MinReplicas, Record};

use super::rig::{Rig, reader};
use crate::consumer::tests::support::record;
use crate::consumer::{AckHandle, Reader, RequestError, RetryAction};

fn stage(epoch: u64, parallelism: usize) -> Reader {
    reader(epoch, parallelism).as_stage(MinReplicas::default())
}

impl Rig {
    fn emit(&mut self, handle: AckHandle, bytes: usize) {
        let output = EncodedRecord::new(&Record::new(vec![0; bytes]), 0).unwrap();
        self.reader.ack_with(self.now, handle, [(&"results".parse().unwrap(), output)]);
    }
}

#[test]
fn a_suspect_that_succeeds_comes_again_if_its_outputs_were_not_committed() {
    let mut rig = Rig { reader: stage(5, 1).with_attempt_limit(5), ..Rig::new("a", 1) };
    let _in_progress_at_the_crash = rig.take(1);
    rig.reader = stage(6, 1).with_attempt_limit(5);
    let handle = rig.take(1);
    rig.emit(handle, 1);
    while let Some(action) = rig.reader.poll_retry_action(rig.now) {
        rig.shard.act(rig.now, &action).deliver(&mut rig.reader, rig.now);
    }
    rig.reader = stage(7, 1);
    assert_eq!(rig.next(1).map(|(ids, _)| ids), Some(vec![1]));
}

#[test]
fn a_record_whose_letter_is_in_doubt_is_not_handled_again() {
    let mut rig = Rig { reader: stage(5, 1), ..Rig::new("ab", 1) };
    let handle = rig.take(1);
    rig.reader.give_up(record(1), 1, "odd");
    rig.reader.ack(rig.now, handle);
    assert!(matches!(rig.reader.poll_retry_action(rig.now), Some(RetryAction::StoreDeadLetter(_))));
    rig.reader.on_dead_letter_stored(rig.now, Err(RequestError::Redis));
    rig.wait(100);
    assert_eq!((rig.drain(), rig.shard.group().dead_letters), (vec![2], 1));
}

#[test]
fn outputs_that_one_request_could_not_take_come_again() {
    let mut rig = Rig { reader: stage(5, 8), ..Rig::new("abcdef", 8) };
    for handle in [1, 2, 3, 4, 5, 6].map(|id| rig.take(id)) {
        rig.emit(handle, 8_000_000);
    }
    rig.run();
    assert_eq!((rig.shard.group().outputs, rig.shard.group().lag), (Some(5), Some(1)));
}
