//! A stream's format changes while clients run, and a packed stream is exact to the record.

use futures_util::StreamExt;
use rsc::api::{Create, ErrorCode, Seek, SeekTarget, SkipRecord, Update};
use rsc::{ShardIndex, StreamFormat};
use rsc_testkit::eventually;
use rsc_testkit::version_1::Style;
use tokio_util::sync::CancellationToken;

use super::dead_letters::Seen;
use super::fixtures::{Journal, text};
use crate::world::{Kind, World, assert_once_in_order, in_time, numbered, on_both, plain};

on_both!(the_format_changes_both_ways_under_load_and_through_reshards);

impl World {
    /// `orders` with one packed shard, and its group `billing`.
    async fn packed(options: Create) -> Self {
        let world = Self::start(Kind::Standalone, 1).await;
        let options = Create { format: Some(StreamFormat::Packed), initial_shard_count: Some(1), ..options };
        world.admin.create_group("orders", "billing", options).await.unwrap();
        world
    }

    async fn set_format(&self, format: StreamFormat) -> rsc::Result<rsc::api::Stream> {
        self.admin.update_stream("orders", Update { format: Some(format), ..Update::default() }).await
    }

    /// The number of records in each entry of the first shard.
    async fn entry_sizes(&self) -> Vec<usize> {
        let entries: Vec<(String, Vec<Vec<u8>>)> =
            self.server_of("orders:0").await.call(&["XRANGE", "orders:0", "-", "+"]).await.unwrap();
        let records = |fields: &[Vec<u8>]| match fields[0] == rsc_protocol::BATCH_FIELD.as_bytes() {
            true => str::from_utf8(&fields[1]).unwrap().split(' ').next().unwrap().parse().unwrap(),
            false => 1,
        };
        entries.iter().map(|(_, fields)| records(fields)).collect()
    }

    /// A record of the first shard that is neither the first nor the last of its batch, by its place.
    async fn inside_a_batch(&self) -> usize {
        let sizes = self.entry_sizes().await;
        let batch = sizes.iter().position(|&records| records > 4).expect("a batch");
        sizes[..batch].iter().sum::<usize>() + 2
    }

    async fn length(&self) -> u64 {
        self.admin.stream_shards("orders").await.unwrap().shards[0].length.unwrap()
    }
}

async fn the_format_changes_both_ways_under_load_and_through_reshards(kind: Kind) {
    const KEYS: usize = 40;
    let (world, journal) = (World::with_billing(kind, 2, Create::default()).await, Journal::default());
    let members = ["a", "b"].map(|id| journal.run(journal.member(&world.client, id)));
    world.until_settled("billing", &["a", "b"]).await;
    let (orders, stop) = (world.client.producer("orders").await.unwrap(), CancellationToken::new());

    let send = async {
        let mut rounds = 0;
        while !stop.is_cancelled() {
            let mut sends = Vec::new();
            for key in 0..KEYS {
                sends.push(orders.enqueue(numbered(key, rounds)).await.unwrap());
            }
            for send in sends {
                send.await.unwrap();
            }
            rounds += 1;
        }
        rounds
    };
    let until_stored_as = async |format| {
        let before = world.entry_sizes().await.len();
        eventually(&format!("new entries to be {format:?}"), async || {
            let sizes = world.entry_sizes().await;
            let newest = &sizes[before.max(sizes.len().saturating_sub(8))..];
            newest.len() == 8 && newest.iter().any(|&records| records > 1) == (format == StreamFormat::Packed)
        })
        .await;
    };
    let change = async {
        until_stored_as(StreamFormat::Plain).await;
        for (format, shards) in
            [(StreamFormat::Packed, 5), (StreamFormat::Plain, 3), (StreamFormat::Packed, 2)]
        {
            let (changed, _) = tokio::join!(world.set_format(format), world.scale(shards));
            assert_eq!(changed.unwrap().settings.format, format);
            until_stored_as(format).await;
        }
        stop.cancel();
    };
    let (rounds, ()) = tokio::join!(send, change);
    world.until_lag("billing", 0).await;
    for member in members {
        member.stop().await.unwrap();
    }
    assert_once_in_order(&journal.payloads(), KEYS, rounds);

    world.admin.create_group("orders", "audit", Create::default()).await.unwrap();
    world.until_lag("audit", (KEYS * rounds) as u64).await;
    let replay = Journal::default();
    let member = replay.run(replay.member_of(&world.client, "audit", "c"));
    world.until_lag("audit", 0).await;
    member.stop().await.unwrap();
    assert_once_in_order(&replay.payloads(), KEYS, rounds);
}

#[tokio::test]
async fn a_letter_a_skip_a_redrive_and_a_seek_concern_single_records_of_a_batch() {
    in_time(async {
        let world = World::packed(Create::default()).await;
        world.admin.create_group("orders", "audit", Create::default()).await.unwrap();
        world.fill(1, 0..300).await;
        world.until_lag("billing", 300).await;
        let at = world.inside_a_batch().await;
        let (refused, stuck) = (format!("0/{at}"), format!("0/{}", at + 1));

        let seen = Seen::default();
        let faults = (refused.clone(), stuck.clone());
        let stop = seen.run(world.billing(), move |message| {
            if text(&message) == faults.0 {
                message.dead_letter("no such customer");
            }
            std::future::ready(if text(&message) == faults.1 { Err("it fails") } else { Ok(()) })
        });
        world.until_lag("billing", 300 - at as u64 - 1).await;
        let next = world.admin.group_shards("orders", "billing").await.unwrap().shards[0].next_record_id;
        let skip = SkipRecord { shard_index: ShardIndex(0), record_id: next.unwrap(), reason: None };
        world.admin.skip("orders", "billing", skip).await.unwrap();
        world.until_lag("billing", 0).await;
        stop.await;
        let mut texts = seen.texts();
        texts.dedup();
        assert_once_in_order(&texts, 1, 300);

        let letters = world.admin.dead_letters("orders", "billing", None, 10).await.unwrap().letters;
        let ids = Vec::from_iter(letters.iter().map(|letter| letter.id));
        assert_eq!(world.admin.redrive("orders", "billing", &ids).await.unwrap().done, 2);
        let drain = async |group| {
            let seen = Seen::default();
            let stop = seen.run(world.client.consumer("orders", group), async |_| Ok(()));
            world.until_lag(group, 0).await;
            stop.await;
            seen.texts()
        };
        assert_eq!(drain("billing").await, [refused, stuck]);
        assert_once_in_order(&drain("audit").await, 1, 300);

        let seek = async |to, dry_run| {
            world.admin.seek("orders", "billing", Seek { to, time: None, dry_run }).await.unwrap().estimate
        };
        // The redriven records never entered the shard.
        assert_eq!(seek(SeekTarget::Earliest, true).await.unwrap().replayed, 300);
        seek(SeekTarget::Earliest, false).await;
        world.until_lag("billing", 300).await;
        assert_eq!(seek(SeekTarget::Latest, true).await.unwrap().skipped, 300);
        assert_once_in_order(&drain("billing").await, 1, 300);
    })
    .await;
}

#[tokio::test]
async fn a_seek_by_time_replays_exactly_the_batches_stored_from_then_on() {
    in_time(async {
        let world = World::packed(Create::default()).await;
        world.fill(1, 0..100).await;
        let middle = world.moment().await;
        world.fill(1, 100..300).await;
        assert!(world.entry_sizes().await.len() < 100, "the records are in batches");
        world.until_lag("billing", 300).await;

        assert_eq!(world.seek(SeekTarget::Time, Some(middle)).await, (0, 100));
        for _ in 0..2 {
            world.until_lag("billing", 200).await;
            let seen = Seen::default();
            let stop = seen.run(world.billing(), async |_| Ok(()));
            world.until_lag("billing", 0).await;
            stop.await;
            assert_eq!(seen.texts(), Vec::from_iter((100..300).map(|number| format!("0/{number}"))));
            assert_eq!(world.seek(SeekTarget::Time, Some(middle)).await, (200, 0));
        }
    })
    .await;
}

#[tokio::test]
async fn members_that_read_redis_themselves_wait_until_retention_has_trimmed_the_last_batch() {
    in_time(async {
        let world = World::packed(Create { keep: Some(100), ..plain(1) }).await;
        let mut assignments = world.billing().assignments().await;
        let refusal = match &mut assignments {
            Ok(changes) => changes.next().await.unwrap().unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(refusal.contains("`orders` has the format `packed`"), "{refusal}");

        for from in (0..500).step_by(50) {
            world.fill(1, from..from + 50).await;
        }
        assert!(world.set_format(StreamFormat::Plain).await.unwrap().may_hold_batches);
        let (sizes, journal) = (world.entry_sizes().await, Journal::default());
        let mut totals = sizes.iter().rev().scan(0, |total, records| {
            *total += records;
            Some(*total as u64)
        });
        let whole_batches = totals.find(|&total| total >= 100).unwrap();
        assert_eq!(world.length().await, 500);
        let member = journal.run(journal.member(&world.client, "a"));
        eventually("a trim to the batches that hold `keep`", async || world.length().await == whole_batches)
            .await;

        let old = world.version_1(world.coordinators.node(1)).consumer("old", Style::Python);
        old.beat().await.unwrap();
        assert_eq!(old.refusals(), ["UNSUPPORTED_PROTOCOL"]);
        world.fill(1, 500..600).await;
        world.until_lag("billing", 0).await;
        member.stop().await.unwrap();
        assert_once_in_order(&journal.payloads(), 1, 600);
        eventually("the shard", async || {
            old.beat().await.unwrap();
            !old.owned().is_empty()
        })
        .await;
        assert_eq!(world.entry_sizes().await, [1; 100]);
        world.fill(1, 600..602).await;
        let read = old.read(10).await.unwrap();
        assert_eq!(Vec::from_iter(read.iter().map(|entry| &entry.payload)), ["0/600", "0/601"]);

        let refused = world.set_format(StreamFormat::Packed).await.unwrap_err();
        assert_eq!(refused.code(), Some(ErrorCode::StreamHasUnguardedMembers));
        assert!(refused.to_string().contains(r#""old" of group `billing`"#), "{refused}");
        old.leave().await.unwrap();
        world.set_format(StreamFormat::Packed).await.unwrap();
    })
    .await;
}
