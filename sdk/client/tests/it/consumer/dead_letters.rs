//! Records that a group gives up on, and what becomes of them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rsc::api::{Change, Create, DeadLetter, LetterCause, ObstacleKind, SkipRecord};
use rsc::{ConsumerBuilder, Message, Record, ShardIndex, limits};
use rsc_protocol::shard::{
    Claim, DeadLetterOutcome, DeadLetterReason, Denied, Grant, ShardRef, StoreDeadLetter,
};
use rsc_protocol::{GrantEpoch, ShardKey};
use rsc_testkit::{eventually, eventually_some};
use tokio_util::sync::CancellationToken;

use super::fixtures::{Host, short_lease, text};
use crate::world::{Kind, World, assert_once_in_order, on_both};

on_both!(
    a_letter_keeps_its_bytes_and_is_redriven_to_its_group_alone,
    only_the_record_that_crashes_the_process_is_given_up,
    an_operator_skips_a_failing_record_a_hanging_one_and_one_without_an_owner,
    a_letter_is_stored_once_by_the_owner_alone_and_goes_with_its_group,
);

const QUICK: Duration = Duration::from_millis(5);

/// What handlers saw.
#[derive(Clone, Default)]
pub(super) struct Seen(Arc<Mutex<Vec<Message>>>);

impl Seen {
    fn note(&self, message: &Message) {
        self.0.lock().unwrap().push(message.clone());
    }

    pub(super) fn all(&self) -> Vec<Message> {
        self.0.lock().unwrap().clone()
    }

    pub(super) fn texts(&self) -> Vec<String> {
        self.all().iter().map(text).collect()
    }

    /// Runs `handler` after noting each record, and returns what stops it gracefully.
    pub(super) fn run<F: Future<Output = Result<(), &'static str>> + Send + 'static>(
        &self,
        consumer: ConsumerBuilder,
        handler: impl Fn(Message) -> F + Send + Sync + 'static,
    ) -> impl Future<Output = ()> + 'static {
        let (seen, stop) = (self.clone(), CancellationToken::new());
        let running =
            tokio::spawn(consumer.shutdown_on(stop.clone().cancelled_owned()).run(move |message| {
                seen.note(&message);
                handler(message)
            }));
        async move {
            stop.cancel();
            running.await.unwrap().unwrap();
        }
    }
}

impl World {
    pub(super) fn billing(&self) -> ConsumerBuilder {
        self.client.consumer("orders", "billing")
    }

    async fn letters(&self) -> Vec<DeadLetter> {
        let (mut letters, mut after) = (Vec::new(), None);
        loop {
            let page = self.admin.dead_letters("orders", "billing", after, 2).await.unwrap();
            letters.extend(page.letters);
            after = page.next;
            if after.is_none() {
                return letters;
            }
        }
    }

    async fn payload_of(&self, letter: &DeadLetter) -> String {
        let opened = self.admin.dead_letter("orders", "billing", letter.id).await.unwrap();
        String::from_utf8(opened.fields[0].value.0.to_vec()).unwrap()
    }
}

async fn a_letter_keeps_its_bytes_and_is_redriven_to_its_group_alone(kind: Kind) {
    let world = World::with_billing(kind, 2, Create::default()).await;
    world.admin.create_group("orders", "audit", Create::default()).await.unwrap();
    let every = Vec::from_iter(0..=255u8);
    let largest = vec![0xfe; limits::RECORD_BYTES - "payload".len() - 1];
    let records = [
        Record::new(every.clone()).with_key(every.clone()).with_field(every, ""),
        Record::new("").with_key(""),
        Record::new("no key"),
        Record::new(largest).with_key("k"),
    ];
    let orders = world.client.producer("orders").await.unwrap();
    let mut receipts = Vec::new();
    for record in &records {
        receipts.push(orders.send_record(record.clone()).await.unwrap());
    }
    let stop = Seen::default().run(world.billing(), async |message| {
        message.dead_letter("no such customer");
        Ok(())
    });
    world.until_lag("billing", 0).await;
    stop.await;

    let letters = world.letters().await;
    assert_eq!(letters.len(), records.len());
    for (record, receipt) in records.iter().zip(receipts) {
        let letter =
            letters.iter().find(|it| (it.id.shard, it.record_id) == (receipt.shard, receipt.id)).unwrap();
        assert_eq!(
            (letter.cause, letter.attempts, &*letter.error),
            (LetterCause::Handler, 1, "no such customer")
        );
        let opened = world.admin.dead_letter("orders", "billing", letter.id).await.unwrap();
        let fields = opened.fields.into_iter().map(|field| (field.name.0, field.value.0)).collect();
        assert!(
            Record { key: opened.key.map(|key| key.0), fields } == *record,
            "letter {} differs",
            letter.id
        );
    }

    world.scale(3).await;
    let ids = Vec::from_iter(letters.iter().map(|letter| letter.id));
    assert_eq!(world.admin.redrive("orders", "billing", &ids).await.unwrap().done, 4);
    assert_eq!(world.admin.redrive("orders", "billing", &ids).await.unwrap().missing, 4);
    assert_eq!(world.letters().await, []);
    for group in ["billing", "audit"] {
        let seen = Seen::default();
        let stop = seen.run(world.client.consumer("orders", group), async |_| Ok(()));
        world.until_lag(group, 0).await;
        stop.await;
        let seen = seen.all();
        assert_eq!(seen.len(), records.len(), "{group}");
        assert!(records.iter().all(|record| seen.iter().any(|it| it.record() == record)), "{group}");
    }
}

async fn only_the_record_that_crashes_the_process_is_given_up(kind: Kind) {
    let world = World::with_billing(kind, 3, short_lease()).await;
    world.fill(9, 0..4).await;
    let (seen, mut crashes) = (Seen::default(), 0);
    loop {
        let (host, crash) = (Host::start(&world).await, CancellationToken::new());
        let (told, first_life) = (crash.clone(), crashes == 0);
        let handler = move |message: Message| {
            let crash = told.clone();
            async move {
                if text(&message) == "4/0" {
                    crash.cancel();
                }
                // In the first run every key's record is in progress at the crash. Later, all that overlap it.
                tokio::time::sleep(QUICK).await;
                if first_life || crash.is_cancelled() {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        };
        // One id, so that each run takes the shards from the last without waiting for its lease.
        let consumer =
            host.client.consumer("orders", "billing").member_id("a").parallelism(9).max_attempts(2);
        drop(host.within(|_| seen.run(consumer, handler)));
        tokio::select! {
            () = crash.cancelled() => crashes += 1,
            () = world.until_lag("billing", 0) => break,
        }
    }
    assert_eq!(crashes, 3, "the first crash has no suspect, and two are counted");
    let letters = world.letters().await;
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!((letters[0].cause, letters[0].attempts), (LetterCause::AttemptLimit, 2));
    assert_eq!(world.payload_of(&letters[0]).await, "4/0");
    let mut firsts = Vec::new();
    for text in seen.texts() {
        if !firsts.contains(&text) {
            firsts.push(text);
        }
    }
    assert_once_in_order(&firsts, 9, 4);
}

#[tokio::test]
async fn a_handover_keeps_the_count_and_uses_up_no_attempt() {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    world.fill(1, 0..2).await;
    let (seen, never) = (Seen::default(), Duration::from_secs(3600));
    for attempts in 1..=3 {
        let consumer = world.billing().max_attempts(3).retry_backoff(never, never);
        let stop = seen
            .run(consumer, async |message| if text(&message) == "0/0" { Err("it is odd") } else { Ok(()) });
        eventually("the next attempt", async || seen.all().len() >= attempts).await;
        if attempts == 3 {
            world.until_lag("billing", 0).await;
        }
        stop.await;
    }
    assert_eq!(seen.texts(), ["0/0", "0/0", "0/0", "0/1"]);
    assert_eq!(Vec::from_iter(seen.all().iter().map(Message::attempt)), [1, 2, 3, 1]);
    let letters = world.letters().await;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| (it.attempts, &*it.error))), [(3, "it is odd")]);
}

#[tokio::test]
async fn a_batch_and_a_delivery_give_up_single_records() {
    let world = World::with_billing(Kind::Standalone, 1, Create::default()).await;
    world.fill(1, 0..20).await;
    let stop = CancellationToken::new();
    let consumer = world
        .billing()
        .max_attempts(2)
        .retry_backoff(QUICK, QUICK)
        .shutdown_on(stop.clone().cancelled_owned());
    let batches = tokio::spawn(consumer.run_batch(async |batch: Vec<Message>| {
        batch.iter().filter(|it| text(it) == "0/3").for_each(|it| it.dead_letter("by its word"));
        if batch.iter().any(|it| text(it) == "0/14") { Err("it spoils the batch") } else { Ok(()) }
    }));
    world.until_lag("billing", 0).await;
    stop.cancel();
    batches.await.unwrap().unwrap();

    world.fill(1, 20..21).await;
    let mut deliveries = world.billing().subscribe().await.unwrap();
    futures_util::StreamExt::next(&mut deliveries).await.unwrap().unwrap().dead_letter("by delivery");
    deliveries.close().await.unwrap();
    let mut found = Vec::new();
    for letter in world.letters().await {
        found.push(format!("{}: {}", world.payload_of(&letter).await, letter.error));
    }
    assert_eq!(found, ["0/3: by its word", "0/14: it spoils the batch", "0/20: by delivery"]);
    world.until_lag("billing", 0).await;
}

async fn an_operator_skips_a_failing_record_a_hanging_one_and_one_without_an_owner(kind: Kind) {
    let world =
        World::with_billing(kind, 1, Create { member_lease_ms: Some(6000), ..Create::default() }).await;
    world.fill(1, 0..4).await;
    let status = async || world.admin.group_shards("orders", "billing").await.unwrap();
    let skip = async |record_id| {
        let record = SkipRecord { shard_index: ShardIndex(0), record_id, reason: None };
        world.admin.skip("orders", "billing", record).await.unwrap().letter
    };
    let first = status().await.shards[0].next_record_id.unwrap();
    assert!(skip(first).await.is_some());
    assert_eq!((skip(first).await, status().await.total_lag), (None, Some(3)));

    let seen = Seen::default();
    let stop = seen.run(world.billing(), async |message| match &*text(&message) {
        "0/1" => Err("it is odd"),
        "0/2" => std::future::pending().await,
        _ => Ok(()),
    });
    let stuck = eventually_some("a stuck record", async || {
        status().await.obstacles.into_iter().find(|it| it.kind == ObstacleKind::StuckRecord)?.record
    })
    .await;
    assert_eq!((stuck.key.as_deref(), stuck.error.as_deref()), (Some("0"), Some("it is odd")));
    let member = status().await.members.remove(0);
    assert_eq!((member.shard_progress.len(), member.capacity.unwrap().runtime_max_concurrency), (1, 1));
    skip(stuck.record_id).await.unwrap();
    let hanging =
        eventually_some("the next record", async || seen.all().into_iter().find(|it| text(it) == "0/2"))
            .await;
    skip(hanging.id()).await.unwrap();
    world.until_lag("billing", 0).await;
    stop.await;

    let mut texts = seen.texts();
    texts.dedup();
    assert_eq!(texts, ["0/1", "0/2", "0/3"]);
    let letters = world.letters().await;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| &*it.error)), ["", "it is odd", ""]);
    assert!(letters.iter().all(|letter| letter.cause == LetterCause::Operator));
}

async fn a_letter_is_stored_once_by_the_owner_alone_and_goes_with_its_group(kind: Kind) {
    let world = World::with_billing(kind, 1, Create::default()).await;
    let orders = world.client.producer("orders").await.unwrap();
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(orders.send("k", "v").await.unwrap().id);
    }
    let shards = rsc_shard::Shards::new(rsc_redis::Redis::connect(&world.redis_url).await.unwrap());
    let group = world.admin.group("orders", "billing").await.unwrap();
    let key = ShardKey::plain(&group.stream_prefix, ShardIndex(0));
    let shard =
        ShardRef { key: key.clone(), incarnation: world.admin.stream("orders").await.unwrap().incarnation };
    let grant = |epoch| Grant {
        shard: shard.clone(),
        group: group.consumer_group.clone(),
        group_incarnation: group.incarnation,
        generation: group.generation,
        epoch: GrantEpoch(epoch),
        order: Default::default(),
        slice: rsc_protocol::Slice::whole(rsc_protocol::ShardIndex(0)),
    };
    let claim = async |epoch| {
        shards
            .claim(&Claim { grant: grant(epoch), seen: None, forked: false, number: 1 })
            .await
            .unwrap()
            .unwrap()
    };
    let store = async |epoch, id| {
        let reason = DeadLetterReason { cause: LetterCause::Handler, attempts: 1, error: "e".into() };
        shards
            .store_dead_letter(&StoreDeadLetter { grant: grant(epoch), id, reason, held: Default::default() })
            .await
            .unwrap()
    };
    claim(1000).await;
    assert!(matches!(store(1000, ids[1]).await, Ok(DeadLetterOutcome::Stored(_))));
    assert_eq!(store(1000, ids[1]).await, Ok(DeadLetterOutcome::Settled));
    assert_eq!(claim(1001).await.acked, [ids[1]]);
    assert_eq!(store(1000, ids[0]).await, Err(Denied::Fenced));
    assert_eq!(store(1001, ids[1]).await, Ok(DeadLetterOutcome::Settled));

    let (letters, server) =
        (rsc_shard::letters_key(&key, group.incarnation), world.server_of("orders:0").await);
    let filling =
        format!("for i = 2, {} do redis.call('XADD', KEYS[1], '*', 'a', 'b') end", limits::DEAD_LETTERS);
    server.call::<()>(&["EVAL", &filling, "1", &letters]).await.unwrap();
    assert_eq!(store(1001, ids[0]).await, Ok(DeadLetterOutcome::Full));
    let first = world.admin.dead_letters("orders", "billing", None, 1).await.unwrap().letters[0].id;
    assert_eq!(world.admin.purge("orders", "billing", &[first]).await.unwrap().done, 1);
    assert!(matches!(store(1001, ids[0]).await, Ok(DeadLetterOutcome::Stored(_))));

    let exists = async |key: &str| server.call::<bool>(&["EXISTS", key]).await.unwrap();
    world.admin.delete_group("orders", "billing", Change::default()).await.unwrap();
    eventually("the group's letters to go", async || !exists(&letters).await).await;
    let again = world.admin.create_group("orders", "billing", Create::default()).await.unwrap();
    let record = SkipRecord { shard_index: ShardIndex(0), record_id: ids[2], reason: None };
    world.admin.skip("orders", "billing", record).await.unwrap();
    let letters = rsc_shard::letters_key(&key, again.incarnation);
    assert!(exists(&letters).await);
    world.admin.delete_stream("orders", Change::default()).await.unwrap();
    eventually("the stream's letters to go", async || !exists(&letters).await).await;
}

#[tokio::test]
async fn a_record_waits_while_stored_letters_of_format_1_fill_the_group() {
    let world =
        World::with_billing(Kind::Standalone, 1, Create { member_lease_ms: Some(6000), ..Create::default() })
            .await;
    let group = world.admin.group("orders", "billing").await.unwrap();
    let key =
        rsc_shard::letters_key(&ShardKey::plain(&group.stream_prefix, ShardIndex(0)), group.incarnation);
    let parts = Vec::from_iter(include_bytes!("../../fixtures/letter-1.bin").split(|&byte| byte == b'\n'));
    let mut filling = redis::pipe();
    for _ in 0..limits::DEAD_LETTERS {
        filling.cmd("XADD").arg(&key).arg("*").arg(&parts);
    }
    filling.exec_async(&mut world.servers()[0].connection().await.unwrap()).await.unwrap();
    let first = world.admin.dead_letters("orders", "billing", None, 1).await.unwrap().letters.remove(0);
    assert_eq!(
        (first.record_id.to_string(), first.cause, first.attempts),
        ("5-1".into(), LetterCause::AttemptLimit, 3)
    );
    assert_eq!((first.key.as_deref(), &*world.payload_of(&first).await), (Some("k"), "v"));

    world.fill(1, 0..2).await;
    let seen = Seen::default();
    let stop = seen.run(world.billing().max_attempts(1), async |message| {
        if text(&message) == "0/0" { Err("it is odd") } else { Ok(()) }
    });
    let status = async || world.admin.group_shards("orders", "billing").await.unwrap();
    eventually("status to say so", async || {
        status().await.obstacles.iter().any(|it| it.message.contains("are full"))
    })
    .await;
    assert_eq!((seen.texts(), status().await.total_lag), (vec!["0/0".into()], Some(2)));
    world.admin.purge("orders", "billing", &[first.id]).await.unwrap();
    world.until_lag("billing", 0).await;
    stop.await;
    assert_eq!(seen.texts(), ["0/0", "0/1"]);
}
