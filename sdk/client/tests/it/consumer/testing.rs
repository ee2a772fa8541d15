//! `rsc::testing` reports the outcomes that a real consumer acts on.

use std::time::Duration;

use anyhow::Context;
use futures_util::{FutureExt, TryStreamExt};
use rsc::api::{Create, LetterCause};
use rsc::testing::{self, Outcome};
use rsc::{Delivery, Message, Record, limits};
use tokio_util::sync::CancellationToken;

use super::fixtures::text;
use crate::world::{Kind, World, in_time};

fn retry(error: &str) -> Outcome {
    Outcome::Retry(error.into())
}

fn dead_letter(reason: &str) -> Outcome {
    Outcome::DeadLetter(reason.into())
}

fn build(payload: &'static str) -> Message {
    testing::message(payload).build()
}

/// Does what the payload says.
async fn handler(message: Message) -> anyhow::Result<()> {
    for step in text(&message).split(',') {
        match step {
            "ok" => {}
            "fail" => return Err(anyhow::anyhow!("cause")).context("failed"),
            "panic" => panic!("on purpose"),
            "long" => anyhow::bail!("é".repeat(limits::TEXT_BYTES)),
            reason => message.dead_letter(reason),
        }
    }
    Ok(())
}

async fn by_hand(delivery: Delivery) {
    let payload = text(&delivery);
    match &*payload {
        "ack" => delivery.ack(),
        "commit" => delivery.commit().await.unwrap(),
        "retry" => delivery.retry("later"),
        "drop" => drop(delivery),
        "late" => {
            let message = Message::clone(&delivery);
            delivery.ack();
            message.dead_letter("too late");
        }
        reason => delivery.dead_letter(reason),
    }
}

/// Sends `payloads` to a group that `consume` reads until it is told to stop. With a limit of one attempt, a
/// failure becomes a dead letter too, which shows its error.
async fn real_outcomes(
    payloads: &[&'static str],
    consume: impl AsyncFnOnce(rsc::ConsumerBuilder),
) -> Vec<Outcome> {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    let (orders, mut ids) = (world.client.producer("orders").await.unwrap(), Vec::new());
    for &payload in payloads {
        ids.push(orders.send("k", payload).await.unwrap().id);
    }
    let stop = CancellationToken::new();
    let consumer = world.billing().max_attempts(1).shutdown_on(stop.clone().cancelled_owned());
    let drained = world.until_lag("billing", 0).map(|()| stop.cancel());
    in_time(async { tokio::join!(consume(consumer), drained) }).await;
    let letters = world.admin.dead_letters("orders", "billing", None, 100).await.unwrap().letters;
    let outcome = |id| match letters.iter().find(|letter| letter.record_id == id) {
        None => Outcome::Acknowledged,
        Some(letter) if letter.cause == LetterCause::AttemptLimit => retry(&letter.error),
        Some(letter) => dead_letter(&letter.error),
    };
    ids.into_iter().map(outcome).collect()
}

#[tokio::test]
async fn a_handler_has_the_same_outcomes_as_under_a_real_consumer() {
    let (payloads, expected): (Vec<_>, Vec<_>) = [
        ("ok", Outcome::Acknowledged),
        ("fail", retry("failed: cause")),
        ("panic", retry("it panicked")),
        ("long", retry(&"é".repeat(limits::TEXT_BYTES / 2))),
        ("odd", dead_letter("odd")),
        ("first,second", dead_letter("first")),
        ("odd,fail", dead_letter("odd")),
        ("odd,panic", dead_letter("odd")),
    ]
    .into_iter()
    .unzip();
    for (&payload, expected) in payloads.iter().zip(&expected) {
        assert_eq!(&testing::run(build(payload), handler).await, expected, "{payload}");
    }
    assert_eq!(
        real_outcomes(&payloads, async |consumer| consumer.run(handler).await.unwrap()).await,
        expected
    );
}

#[tokio::test]
async fn a_delivery_has_the_same_outcomes_as_in_a_real_subscription() {
    let (payloads, expected): (Vec<_>, Vec<_>) = [
        ("ack", Outcome::Acknowledged),
        ("commit", Outcome::Acknowledged),
        ("late", Outcome::Acknowledged),
        ("retry", retry("later")),
        ("drop", retry("it was not acknowledged")),
        ("odd", dead_letter("odd")),
    ]
    .into_iter()
    .unzip();
    for (&payload, expected) in payloads.iter().zip(&expected) {
        let (delivery, mut outcome) = testing::delivery(build(payload));
        assert_eq!((&mut outcome).now_or_never(), None, "{payload}");
        by_hand(delivery).await;
        assert_eq!(&outcome.await, expected, "{payload}");
    }
    let subscribe = async |consumer: rsc::ConsumerBuilder| {
        let mut deliveries = consumer.subscribe().await.unwrap();
        while let Some(delivery) = deliveries.try_next().await.unwrap() {
            by_hand(delivery).await;
        }
    };
    assert_eq!(real_outcomes(&payloads, subscribe).await, expected);
}

#[tokio::test]
async fn a_batch_succeeds_or_fails_as_one_but_for_its_dead_letters() {
    let each = async |messages: Vec<Message>| {
        for message in messages {
            handler(message).await?;
        }
        anyhow::Ok(())
    };
    for (last, rest) in
        [("ok", Outcome::Acknowledged), ("fail", retry("failed: cause")), ("panic", retry("it panicked"))]
    {
        // Equal ids must not mix the messages up.
        let batch = ["ok", "odd", last].map(|payload| testing::message(payload).id("1-0").build());
        assert_eq!(testing::run_batch(batch, each).await, [rest.clone(), dead_letter("odd"), rest]);
    }
}

#[tokio::test]
async fn a_panic_before_the_handlers_future_exists_is_caught_too() {
    let handler = |_| -> std::future::Ready<anyhow::Result<()>> { panic!("on purpose") };
    assert_eq!(testing::run(build(""), handler).await, retry("it panicked"));
}

#[tokio::test]
async fn a_message_is_revoked_only_if_it_was_built_so() {
    let slow = async |message: Message| {
        tokio::select! {
            biased;
            () = message.revoked() => Err("handing over"),
            () = tokio::time::sleep(Duration::from_millis(1)) => Ok(()),
        }
    };
    assert_eq!(testing::run(build(""), slow).await, Outcome::Acknowledged);
    assert_eq!(slow(build("")).await, Ok(()));
    assert_eq!(testing::run(testing::message("").revoked().build(), slow).await, retry("handing over"));
}

#[test]
fn a_message_has_what_it_was_given_and_defaults_for_the_rest() {
    let origin = |it: &Message| {
        let (stream, shard, member) = (it.stream(), it.shard(), it.member());
        format!("{stream} {shard} {member} {} {} {}", it.attempt(), it.fencing_token(), it.generation())
    };
    let (plain, next) = (build("a"), build("b"));
    assert_eq!((origin(&plain), plain.record()), ("test 0 test 1 1 1".into(), &Record::new("a")));
    assert!(plain.id() < next.id());

    let full =
        testing::record(Record::new("a")).key("k").field("f", "v").id("17-3").stream("orders").shard(2);
    let full = full.member("m").attempt(3).fencing_token(4).generation(5).build();
    assert_eq!((origin(&full), full.id().to_string()), ("orders 2 m 3 4 5".into(), "17-3".into()));
    assert_eq!(full.record(), &Record::new("a").with_key("k").with_field("f", "v"));
}

#[test]
#[should_panic = "invalid record id \"17\""]
fn an_invalid_id_is_named() {
    drop(testing::message("").id(17));
}
