//! Every running subscriber sees each event once, in one order, or is told what it missed.

use std::time::{Duration, SystemTime};

use rsc_testkit::{eventually, eventually_ok};
use rsc_toolkit::{Error, Event, Events, Subscription, limits};
use serde::{Deserialize, Serialize};

use crate::world::{World, soon};

on_both!(
    subscribers_get_their_type_with_its_origin_and_time,
    a_bad_event_is_one_error,
    a_subscriber_that_is_too_slow_is_told_how_many_it_missed_and_holds_up_no_other,
    events_of_the_largest_size_arrive,
    a_deleted_topic_is_reported_and_goes_on,
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tick(pub u32);

impl Event for Tick {
    const NAME: &'static str = "tick";
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(String);

impl Event for Note {
    const NAME: &'static str = "note";
}

async fn topic(world: &World) -> Events {
    world.process().await.events("news").await.unwrap()
}

pub(crate) async fn next(ticks: &mut Subscription<Tick>) -> Result<u32, Error> {
    soon(ticks.recv()).await.map(|tick| tick.event.0)
}

async fn subscribers_get_their_type_with_its_origin_and_time(world: World) {
    let (here, there) = (world.process().await, world.process().await);
    let (ours, theirs) = (here.events("news").await.unwrap(), there.events("news").await.unwrap());
    ours.publish(&Tick(0)).await.unwrap();
    let mut ticks = ours.subscribe::<Tick>().await.unwrap();
    let mut foreign = ours.subscribe::<Tick>().await.unwrap().skip_own();
    let mut all = theirs.subscribe_all().await.unwrap();

    let before = SystemTime::now();
    ours.publish(&Tick(1)).await.unwrap();
    theirs.publish(&Note("hello".into())).await.unwrap();
    theirs.publish(&Tick(2)).await.unwrap();

    for (number, origin, own, sequence) in [(1, here.origin(), true, 2), (2, there.origin(), false, 4)] {
        let tick = soon(ticks.recv()).await.unwrap();
        assert_eq!(
            (tick.event.0, tick.origin, tick.is_own(), tick.sequence),
            (number, origin, own, sequence)
        );
        assert!((before - Duration::from_millis(1)..=SystemTime::now()).contains(&tick.time));
    }
    assert_eq!(next(&mut foreign).await, Ok(2));
    assert_eq!(soon(all.recv()).await.unwrap().decode(), Some(Ok(Tick(1))));
    let note = soon(all.recv()).await.unwrap();
    assert_eq!((note.name(), note.json(), note.decode::<Tick>()), ("note", &br#""hello""#[..], None));
}

async fn a_bad_event_is_one_error(world: World) {
    let news = topic(&world).await;
    let mut ticks = news.subscribe::<Tick>().await.unwrap();
    assert!(matches!(news.enqueue_json("tick", b"{").await, Err(Error::Encode { .. })));
    assert!(matches!(news.enqueue_json("", b"1").await, Err(Error::Config(_))));
    let large = Note("x".repeat(limits::VALUE_BYTES));
    assert!(matches!(news.publish(&large).await, Err(Error::TooLarge { what: "event", .. })));

    news.enqueue_json("tick", br#""one""#).await.unwrap();
    news.publish(&Tick(2)).await.unwrap();
    assert!(matches!(next(&mut ticks).await, Err(Error::Decode { what: "event", .. })));
    assert_eq!(next(&mut ticks).await, Ok(2));
}

async fn a_subscriber_that_is_too_slow_is_told_how_many_it_missed_and_holds_up_no_other(world: World) {
    let news = world.process().await.events("news").history(2000).await.unwrap();
    let (mut slow, mut prompt) = (news.subscribe().await.unwrap(), news.subscribe().await.unwrap());
    for round in 0..200 {
        news.enqueue(&Tick(2 * round)).await.unwrap();
        news.publish(&Tick(2 * round + 1)).await.unwrap();
        assert_eq!((next(&mut prompt).await, next(&mut prompt).await), (Ok(2 * round), Ok(2 * round + 1)));
    }
    assert!(world.call::<u32>(&["XLEN", &world.key("news", "log")]).await <= 25);

    let Err(Error::Lagged(missed)) = next(&mut slow).await else { panic!("no gap was reported") };
    for number in missed as u32..400 {
        assert_eq!(next(&mut slow).await, Ok(number));
    }
}

async fn events_of_the_largest_size_arrive(world: World) {
    let news = topic(&world).await;
    let mut notes = news.subscribe::<Note>().await.unwrap();
    let sent = ["a", "b"].map(|letter| Note(letter.repeat(limits::VALUE_BYTES - 2)));
    for note in &sent {
        news.publish(note).await.unwrap();
    }
    for note in &sent {
        assert!(soon(notes.recv()).await.unwrap().event == *note);
    }
}

async fn a_deleted_topic_is_reported_and_goes_on(world: World) {
    let toolkit = world.process().await;
    let news = toolkit.events("news").await.unwrap();
    let mut ticks = news.subscribe().await.unwrap();
    news.publish(&Tick(1)).await.unwrap();
    assert_eq!(next(&mut ticks).await, Ok(1));

    assert_eq!(toolkit.delete("news").await, Ok(true));
    assert_eq!(world.keys().await, [""; 0]);
    news.publish(&Tick(2)).await.unwrap();
    news.publish(&Tick(3)).await.unwrap();
    for expected in [Err(Error::Reset), Ok(2), Ok(3)] {
        assert_eq!(next(&mut ticks).await, expected);
    }
}

#[tokio::test]
async fn connections_are_cut_during_ten_thousand_publishes() {
    const EACH: u32 = 5000;
    let world = World::standalone().await;
    let publish = async |news: Events, first: u32| {
        for number in first..first + EACH {
            match number % 500 {
                100 => _ = world.nodes()[0].proxy().drop_reply_to("tick"),
                300 => world.cut(),
                _ => {}
            }
            if number % 20 == 0 {
                news.publish(&Tick(number)).await
            } else {
                news.enqueue(&Tick(number)).await
            }
            .unwrap();
        }
        news.flush().await.unwrap();
    };
    let read = async |mut ticks: Subscription<Tick>| {
        let mut seen = Vec::new();
        for sequence in 1..=2 * EACH {
            let tick = soon(ticks.recv()).await.unwrap();
            assert_eq!(tick.sequence, u64::from(sequence), "Redis took a batch twice");
            seen.push(tick.event.0);
        }
        seen
    };
    let (a, b) = (topic(&world).await, topic(&world).await);
    let (one, other) = (a.subscribe().await.unwrap(), topic(&world).await.subscribe().await.unwrap());
    let ((), (), one, other) = tokio::join!(publish(a, 0), publish(b, EACH), read(one), read(other));

    assert!(one == other, "two subscribers saw different orders");
    let (low, high): (Vec<_>, Vec<_>) = one.into_iter().partition(|&number| number < EACH);
    assert!(low.into_iter().chain(high).eq(0..2 * EACH));
    assert!(world.nodes()[0].proxy().accepted() > 20, "the cuts missed");
}

#[tokio::test]
async fn events_arrive_without_notifications() {
    let world = World::standalone().await;
    world.call::<()>(&["ACL", "SETUSER", "default", "resetchannels"]).await;
    let news = topic(&world).await;
    let mut ticks = news.subscribe().await.unwrap();
    for number in 0..2 {
        news.publish(&Tick(number)).await.unwrap();
        assert_eq!(next(&mut ticks).await, Ok(number));
    }
}

#[tokio::test]
async fn a_publish_that_was_given_up_cannot_overtake_a_later_one() {
    let world = World::standalone().await;
    let url = world.url();
    let hasty = eventually_ok("a connection", async || {
        world.builder().timeout(Duration::from_nanos(1)).connect(&url).await
    });
    let news = hasty.await.events("news").await.unwrap();
    news.publish(&Tick(0)).await.unwrap();
    let mut ticks = topic(&world).await.subscribe().await.unwrap();

    let held = world.nodes()[0].proxy().hold_request("tick");
    let (late, ()) = tokio::join!(news.publish(&Tick(1)), async {
        held.caught().await;
        world.cut();
    });
    assert!(matches!(late, Err(Error::InDoubt(_))), "{late:?}");
    eventually("a later publish", async || news.publish(&Tick(2)).await.is_ok()).await;
    held.release().await;
    news.publish(&Tick(3)).await.unwrap();
    assert_eq!((next(&mut ticks).await, next(&mut ticks).await), (Ok(2), Ok(3)));
    assert_eq!(world.call::<u32>(&["XLEN", &world.key("news", "log")]).await, 3);
}
