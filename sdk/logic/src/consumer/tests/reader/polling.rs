//! How often a reader asks Redis when nothing notifies it, or when requests fail.

use rsc_protocol::shard::Denied;

use super::rig::Rig;
use crate::consumer::tests::support::{Reply, id, ms};
use crate::consumer::{Request, RequestError};

#[test]
fn no_kind_of_request_that_keeps_failing_makes_a_hot_loop() {
    let kinds: [fn(&Request) -> bool; 3] = [
        |request| matches!(request, Request::Claim(_)),
        |request| matches!(request, Request::Fetch(_)),
        |request| matches!(request, Request::Commit(_)),
    ];
    for (fails, failure) in kinds
        .into_iter()
        .flat_map(|kind| [(kind, RequestError::Redis), (kind, RequestError::Denied(Denied::NoGuard))])
    {
        let mut rig = Rig::new("ab", 1);
        rig.handle(1);
        rig.shard.connection += 1;
        rig.reader.on_notification();
        let (mut requests, until) = (0, rig.now + ms(60_000));
        while rig.now < until {
            rig.now = rig.now.max(rig.reader.wake_at(rig.now).unwrap());
            let request = rig.reader.poll_request(rig.now).unwrap();
            let reply = if fails(&request) {
                Reply::failed(&request, failure)
            } else {
                rig.shard.run(rig.now, &request)
            };
            reply.deliver(&mut rig.reader, rig.now);
            requests += 1;
            assert!(requests < 400);
        }
        rig.wait(1000);
        assert_eq!((rig.shard.position(), rig.drain()), (id(1), vec![2]));
    }
}

#[test]
fn a_notification_during_a_fetch_is_not_lost_and_a_poll_finds_what_none_announced() {
    let mut rig = Rig::new("", 1);
    rig.slow_round_trip(0);
    let reply = rig.shard.run(rig.now, &rig.reader.poll_request(rig.now).unwrap());
    rig.append("a");
    rig.reader.on_notification();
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
fn idle_readers_poll_together_and_within_a_second() {
    let next_poll = |began| {
        let mut rig = Rig { now: ms(began), ..Rig::new("", 1) };
        rig.run();
        let at = rig.reader.wake_at(rig.now).unwrap();
        assert!((rig.now + ms(750)..=rig.now + ms(1000)).contains(&at), "{at:?} after {began} ms");
        at
    };
    let times = std::collections::BTreeSet::from_iter((1000..2000).map(next_poll));
    assert!(times.len() <= 20, "{} wake-ups", times.len());
}

#[test]
fn a_reader_that_finds_nothing_waits_at_most_1_then_8_then_30_seconds() {
    let mut rig = Rig::new("", 1);
    for longest in [1000, 8000, 30_000, 30_000].map(ms) {
        rig.run();
        let wait = rig.reader.wake_at(rig.now).unwrap() - rig.now;
        assert!((longest * 3 / 4..=longest).contains(&wait), "{wait:?}, not about {longest:?}");
        rig.now += wait;
    }
}

#[test]
fn an_idle_reader_polls_twice_a_minute_and_within_a_second_again_after_a_record() {
    let mut rig = Rig::new("", 1);
    let mut polls = 0;
    while rig.now < ms(600_000) {
        rig.run();
        (rig.now, polls) = (rig.reader.wake_at(rig.now).unwrap(), polls + 1);
    }
    assert!((20..35).contains(&polls), "{polls}");
    rig.run();
    rig.append("a");
    rig.reader.on_notification();
    assert_eq!(rig.drain(), [1]);
    rig.append("b");
    rig.wait(1000);
    assert_eq!(rig.drain(), [2]);
}
