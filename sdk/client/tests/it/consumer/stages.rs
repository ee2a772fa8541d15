//! Stages: each record's outputs are stored once and in order, whatever fails or is resharded.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use rsc::api::{Change, Create};
use rsc::{Client, Error, GroupOrder, Message, Record, StreamFormat};
use rsc_testkit::eventually;

use super::fixtures::{Host, short_lease, text};
use crate::world::{Kind, World, assert_once_in_order, in_time, on_both, plain};

on_both!(outputs_are_stored_once_through_kills_failures_and_reshards_of_both_streams);

impl World {
    async fn outputs(&self, stream: &str) -> Vec<Record> {
        let peek = self.client.peek(stream).await.unwrap();
        peek.map_ok(|peeked| peeked.record).try_collect().await.unwrap()
    }

    async fn until_outputs(&self, stream: &str, count: usize) -> Vec<Record> {
        eventually(&format!("{count} outputs in {stream}"), async || {
            self.outputs(stream).await.len() >= count
        })
        .await;
        self.outputs(stream).await
    }
}

fn values(records: &[Record], field: &str) -> Vec<String> {
    records.iter().map(|record| String::from_utf8(record.field(field).unwrap().to_vec()).unwrap()).collect()
}

fn copy(message: &Message, stream: &str) -> rsc::Result<()> {
    message.emit_record(stream, message.record().clone())
}

/// Copies each record to `copies` and `audit`, marked with its call. Every 40th call fails after it has emitted.
fn start_flaky_stage(client: &Client, calls: &Arc<AtomicUsize>) {
    let (calls, pause) = (calls.clone(), Duration::from_millis(1));
    let stage = client.consumer("orders", "billing").output("copies").output("audit");
    tokio::spawn(stage.parallelism(8).retry_backoff(pause, pause).run(move |message| {
        let call = calls.fetch_add(1, Ordering::SeqCst);
        async move {
            let output = message.record().clone().with_field("call", call.to_string());
            message.emit_record("copies", output.clone())?;
            tokio::time::sleep(pause * (call % 5) as u32).await;
            message.emit_record("audit", output)?;
            anyhow::ensure!(call % 40 != 0, "the lookup failed");
            Ok(())
        }
    }));
}

async fn outputs_are_stored_once_through_kills_failures_and_reshards_of_both_streams(kind: Kind) {
    const KEYS: usize = 30;
    let order = if kind == Kind::Cluster { GroupOrder::Shard } else { GroupOrder::Key };
    let world = World::with_billing(kind, 2, Create { order: Some(order), ..short_lease() }).await;
    world
        .admin
        .create_stream("copies", Create { format: Some(StreamFormat::Packed), ..plain(3) })
        .await
        .unwrap();
    world.admin.create_stream("audit", plain(1)).await.unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    for (round, (inputs, outputs)) in [(3, 2), (1, 5)].into_iter().enumerate() {
        let host = Host::start(&world).await;
        world.fill(KEYS, 20 * round..20 * round + 20).await;
        world.scale(inputs).await;
        let before = calls.load(Ordering::SeqCst);
        host.within(|client| start_flaky_stage(client, &calls));
        eventually("the stage to be under way", async || calls.load(Ordering::SeqCst) > before + 200).await;
        drop(host);
        world.admin.scale("copies", outputs, Change::default()).await.unwrap();
    }
    world.fill(KEYS, 40..50).await;
    start_flaky_stage(&world.client, &calls);
    world.until_lag("billing", 0).await;

    let (copies, audit) =
        (world.until_outputs("copies", KEYS * 50).await, world.until_outputs("audit", KEYS * 50).await);
    assert_once_in_order(&values(&copies, "payload"), KEYS, 50);
    assert_once_in_order(&values(&audit, "payload"), KEYS, 50);
    let calls = BTreeSet::from_iter(values(&copies, "call"));
    assert_eq!(
        calls,
        BTreeSet::from_iter(values(&audit, "call")),
        "a record's outputs stem from one attempt"
    );
    assert!(
        calls.iter().all(|call| call.parse::<usize>().unwrap() % 40 != 0),
        "a failed attempt's output is stored"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_reply_to_a_commit_or_a_relay_repeats_nothing() {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    world.admin.create_stream("copies", plain(1)).await.unwrap();
    let stage = world.client.consumer("orders", "billing").output("copies");
    tokio::spawn(stage.run(async |message| {
        message.emit_record("copies", message.record().clone().with_field("from-the-stage", ""))
    }));
    world.fill(1, 0..1).await;
    world.until_outputs("copies", 1).await;
    for (number, needle) in [(1, "from-the-stage"), (2, "{copies:0}:guard")] {
        let reply = world.servers()[0].proxy().drop_reply_to(needle);
        world.fill(1, number..number + 1).await;
        in_time(reply.dropped()).await;
        world.until_outputs("copies", number + 1).await;
    }
    world.fill(1, 3..4).await;
    world.until_lag("billing", 0).await;
    assert_once_in_order(&values(&world.until_outputs("copies", 4).await, "payload"), 1, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_output_stops_the_input_and_any_member_relays_what_was_committed() {
    const KEYS: usize = 400;
    let world = World::with_billing(Kind::Standalone, 1, short_lease()).await;
    world.admin.create_group("copies", "slow", Create { max_len: Some(1), ..plain(1) }).await.unwrap();
    world.fill(KEYS, 0..1).await;
    let (host, calls) = (Host::start(&world).await, Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    host.within(|client| {
        tokio::spawn(client.consumer("orders", "billing").output("copies").run(move |message| {
            counted.fetch_add(1, Ordering::SeqCst);
            let output = message.record().clone().with_field("filler", vec![0; 64 << 10]);
            std::future::ready(message.emit_record("copies", output))
        }))
    });
    let is_blocked = async || {
        let shards = world.admin.group_shards("orders", "billing").await.unwrap();
        serde_json::to_string(&shards).unwrap().contains("outputs wait for stream `copies`: shard 0")
    };
    eventually("status to name the full stream", is_blocked).await;
    drop(host);
    let handled = calls.load(Ordering::SeqCst);
    assert!(handled < KEYS / 2, "the stage went on to {handled} records");

    let rest = Arc::new(AtomicUsize::new(0));
    let counted = rest.clone();
    tokio::spawn(world.client.consumer("orders", "billing").run(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        async { anyhow::Ok(()) }
    }));
    world.until_lag("billing", 0).await;
    let committed = KEYS - rest.load(Ordering::SeqCst);
    let copies = world.client.consumer("copies", "slow").subscribe().await.unwrap();
    let payloads = copies.take(committed).map(|delivery| {
        let delivery = delivery.unwrap();
        let payload = text(&delivery);
        delivery.ack();
        payload
    });
    assert_once_in_order(&in_time(payloads.collect::<Vec<_>>()).await, committed, 1);
    assert!(committed > 32, "only {committed} outputs were committed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_keeps_no_output_of_a_record_that_it_gives_up_or_delays() {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    world.admin.create_stream("copies", plain(2)).await.unwrap();
    world.fill(1, 0..11).await;
    let has_waited = Arc::new(AtomicBool::new(false));
    tokio::spawn(world.client.consumer("orders", "billing").output("copies").run_batch(move |batch| {
        let emitted = batch.iter().try_for_each(|message| {
            match text(message).as_str() {
                "0/10" => message.dead_letter("no such flight"),
                "0/4" if !has_waited.swap(true, Ordering::SeqCst) => {
                    message.retry_after(Duration::from_millis(10))
                }
                _ => {}
            }
            copy(message, "copies")
        });
        std::future::ready(emitted)
    }));
    world.until_lag("billing", 0).await;
    assert_once_in_order(&values(&world.until_outputs("copies", 10).await, "payload"), 1, 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_output_that_is_missing_undeclared_invalid_or_late_is_refused() {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    let stage = || world.client.consumer("orders", "billing").output("copies");
    assert!(
        matches!(stage().subscribe().await, Err(Error::UnknownStream(stream)) if stream.as_str() == "copies")
    );
    world.admin.create_stream("copies", plain(1)).await.unwrap();
    world.fill(1, 0..1).await;
    let mut subscription = stage().subscribe().await.unwrap();
    let failed = in_time(subscription.next()).await.unwrap().unwrap();
    let (stale, refusals) = (Message::clone(&failed), Mutex::new(Vec::new()));
    let refuse = |result: rsc::Result<()>| refusals.lock().unwrap().push(result.unwrap_err().to_string());
    failed.emit("copies", "0", "from a failed attempt").unwrap();
    refuse(failed.emit("other", "0", ""));
    refuse(failed.emit_record("copies", Record::default()));
    refuse((0..9).try_for_each(|_| failed.emit("copies", "", vec![0; 8_000_000])));
    failed.retry("the lookup failed");
    let retried = in_time(subscription.next()).await.unwrap().unwrap();
    refuse(stale.emit("copies", "0", "late"));
    copy(&retried, "copies").unwrap();
    retried.ack();
    subscription.close().await.unwrap();

    assert_eq!(values(&world.outputs("copies").await, "payload"), ["0/0"]);
    let causes = ["name it with `output`", "has no field", "at most 67108864 bytes", "delivery is over"];
    for (refusal, cause) in refusals.into_inner().unwrap().into_iter().zip(causes) {
        assert!(refusal.contains(cause), "{refusal}");
    }
}
