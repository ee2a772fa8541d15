//! A key's sequences rise, and a record keeps its own, whatever happens to the stream.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use rsc::api::{Change, Create, MigrationState, Seek, SeekTarget};
use rsc::{GroupOrder, Message, StreamFormat, Subscription};
use rsc_testkit::eventually_ok;

use super::fixtures::text;
use crate::world::{Kind, World, in_time, plain};

const KEYS: usize = 12;

async fn take(deliveries: &mut Subscription, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let delivery = in_time(deliveries.next()).await.unwrap().unwrap();
        messages.push(Message::clone(&delivery));
        delivery.ack();
    }
    messages
}

fn assert_rising(messages: &[Message]) {
    let mut last = BTreeMap::new();
    for message in messages {
        let sequence = message.sequence().to_string();
        let before = last.insert(message.key().cloned(), sequence.clone());
        assert!(before < Some(sequence), "{} is not above {before:?}", text(message));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn they_rise_through_reshards_a_rollback_and_a_new_stream_and_a_replay_repeats_them() {
    let world = World::start(Kind::Standalone, 1).await;
    let packed = Create { format: Some(StreamFormat::Packed), ..plain(3) };
    world.admin.create_group("orders", "billing", packed).await.unwrap();
    // Shard 2 runs far ahead of the clock, so that ids alone would put its keys out of order once they have moved.
    world.on_every_server(&["XSETID", "orders:2", "9000000000000-0"]).await;
    world.fill(KEYS, 0..2).await;
    world.scale(1).await;
    world.fill(KEYS, 2..4).await;
    let reshard = world.scale(4).await;
    world.fill(KEYS, 4..6).await;
    world.admin.rollback("orders", &reshard, Change::default()).await.unwrap();
    world.until_migration(&reshard, &[MigrationState::RolledBack]).await;
    world.fill(KEYS, 6..8).await;

    let subscribe = async || world.client.consumer("orders", "billing").subscribe().await.unwrap();
    let mut deliveries = subscribe().await;
    let mut messages = take(&mut deliveries, 8 * KEYS).await;
    world.until_lag("billing", 0).await;
    let seek = Seek { to: SeekTarget::Earliest, time: None, dry_run: false };
    world.admin.seek("orders", "billing", seek).await.unwrap();
    let by_record = |all: &[Message]| BTreeMap::from_iter(all.iter().map(|it| (text(it), it.sequence())));
    assert_eq!(by_record(&take(&mut deliveries, 8 * KEYS).await), by_record(&messages));
    deliveries.close().await.unwrap();

    let force = Change { force: Some(true), ..Change::default() };
    world.admin.delete_stream("orders", force).await.unwrap();
    eventually_ok("a new stream", async || world.admin.create_group("orders", "billing", plain(1)).await)
        .await;
    world.fill(KEYS, 8..9).await;
    messages.extend(take(&mut subscribe().await, KEYS).await);
    assert_rising(&messages);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redriven_record_lies_between_its_neighbours_and_keeps_its_sequence_through_a_reshard() {
    let by_key = Create { order: Some(GroupOrder::Key), ..Create::default() };
    let world = World::with_billing(Kind::Standalone, 1, by_key).await;
    // Every record then has the millisecond of the redriven one's id, and a lower id.
    world.on_every_server(&["XSETID", "orders:0", "9000000000000-0"]).await;
    let subscribe = async || world.client.consumer("orders", "billing").subscribe().await.unwrap();
    let mut deliveries = subscribe().await;
    world.fill(1, 0..2).await;
    in_time(deliveries.next()).await.unwrap().unwrap().dead_letter("not yet");
    let mut messages = take(&mut deliveries, 1).await;
    let letters = world.admin.dead_letters("orders", "billing", None, 10).await.unwrap();
    world.admin.redrive("orders", "billing", &[letters.letters[0].id]).await.unwrap();

    let redriven = in_time(deliveries.next()).await.unwrap().unwrap();
    let first_sequence = redriven.sequence();
    world.fill(1, 2..3).await;
    redriven.retry_after(std::time::Duration::from_secs(1));
    deliveries.close().await.unwrap();
    world.scale(5).await;
    world.fill(1, 3..4).await;
    messages.extend(take(&mut subscribe().await, 3).await);
    assert_eq!(messages[1].sequence(), first_sequence);
    assert_rising(&messages);
}
