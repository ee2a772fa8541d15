//! Which records are delivered, in what order, and when a failed one comes again.

use super::rig::Rig;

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
        let handle = rig.take(1);
        assert_eq!(handle.attempt(), attempt);
        rig.reader.fail(rig.now, handle);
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
    let (ids, handle) = rig.next(3).unwrap();
    assert_eq!(ids, [1, 2, 3]);
    assert!(rig.next(3).is_none());
    rig.reader.fail(rig.now, handle);
    rig.wait(100);
    let (ids, handle) = rig.next(3).unwrap();
    assert_eq!(ids, [1, 2, 3]);
    rig.reader.ack(rig.now, handle);
    assert_eq!(rig.next(3).unwrap().0, [4, 5]);
}
