//! Groups ordered by key: members share a shard, and a key that fails or waits holds up only itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use rsc::api::{Create, HeldKey, HeldKeyRequest, HeldState, UpdateGroup};
use rsc::{Client, GroupOrder, Message, StreamFormat};
use rsc_testkit::eventually;
use tokio::time::sleep;

use super::fixtures::{Host, Journal, short_lease, text};
use crate::world::{Kind, World, assert_once_in_order, in_time, numbered, on_both};

on_both!(a_failing_key_is_held_through_reshards_and_a_crash_and_recovers_in_order);

fn by_key(options: Create) -> Create {
    Create { order: Some(GroupOrder::Key), ..options }
}

impl World {
    async fn held_keys(&self) -> Vec<HeldKey> {
        self.admin.held_keys("orders", "billing", None, 100).await.map_or(Vec::new(), |page| page.keys)
    }

    async fn set_order(&self, order: GroupOrder) {
        let update = UpdateGroup { order: Some(order), ..UpdateGroup::default() };
        self.admin.update_group("orders", "billing", &update).await.unwrap();
    }
}

fn assert_tokens_and_sequences_rise(messages: &[Message]) {
    let (mut tokens, mut sequences) = (BTreeMap::new(), BTreeMap::new());
    for message in messages {
        let before = tokens.insert(message.key().cloned(), message.fencing_token());
        assert!(before <= Some(message.fencing_token()), "the token of {} fell", text(message));
        let before = sequences.insert(message.key().cloned(), message.sequence());
        assert!(before < Some(message.sequence()), "the sequence of {} did not rise", text(message));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_share_one_shards_backlog_while_the_order_changes_both_ways() {
    const KEYS: usize = 60;
    let packed =
        Create { format: Some(StreamFormat::Packed), initial_shard_count: Some(1), ..Create::default() };
    let (world, journal) = (World::start(Kind::Standalone, 1).await, Journal::default());
    world.admin.create_group("orders", "billing", packed).await.unwrap();
    let ids = ["a", "b", "c", "d"];
    let members = ids
        .map(|id| journal.run_with(journal.member(&world.client, id), |_| sleep(Duration::from_millis(5))));
    world.until_settled("billing", &ids).await;
    world.fill(KEYS, 0..20).await;
    journal.until_handled(10).await;

    world.set_order(GroupOrder::Key).await;
    let working = || BTreeSet::from_iter(journal.handled().iter().map(|it| it.member().clone())).len();
    eventually("every member to handle a record", async || working() == ids.len()).await;
    world.set_order(GroupOrder::Shard).await;
    world.fill(KEYS, 20..21).await;
    world.until_lag("billing", 0).await;
    let has_slices = async || world.admin.group("orders", "billing").await.unwrap().may_have_slices;
    eventually("the slices to be gone", async || !has_slices().await).await;

    for member in members {
        member.stop().await.unwrap();
    }
    assert_once_in_order(&journal.payloads(), KEYS, 21);
    assert_tokens_and_sequences_rise(&journal.handled());
}

/// Fails the records of key 0 until `is_fixed`.
fn start_failing(client: &Client, handled: &Arc<Mutex<Vec<Message>>>, is_fixed: &Arc<AtomicBool>) {
    let (handled, is_fixed, failing) = (handled.clone(), is_fixed.clone(), numbered(0, 0).key);
    let consumer = client
        .consumer("orders", "billing")
        .retry_backoff(Duration::from_millis(20), Duration::from_millis(100));
    tokio::spawn(consumer.run(move |message| {
        let fails = message.key() == failing.as_ref() && !is_fixed.load(Ordering::SeqCst);
        handled.lock().unwrap().extend((!fails).then_some(message));
        async move { if fails { Err("the bank is closed") } else { Ok(()) } }
    }));
}

async fn a_failing_key_is_held_through_reshards_and_a_crash_and_recovers_in_order(kind: Kind) {
    const KEYS: usize = 30;
    let world = World::with_billing(kind, 2, by_key(short_lease())).await;
    let (handled, is_fixed, host) = (Arc::default(), Arc::default(), Host::start(&world).await);
    host.within(|client| start_failing(client, &handled, &is_fixed));
    for (round, shards) in [5, 1, 3].into_iter().enumerate() {
        world.fill(KEYS, 10 * round..10 * round + 10).await;
        world.scale(shards).await;
    }
    world.fill(KEYS, 30..40).await;
    world.until_lag("billing", 40).await;
    let [held] = &world.held_keys().await[..] else { panic!("not one held key") };
    assert_eq!(
        (held.records, held.state, held.error.as_deref()),
        (40, HeldState::Failing, Some("the bank is closed"))
    );

    drop(host);
    start_failing(&world.client, &handled, &is_fixed);
    let attempts = async || world.held_keys().await.first().map_or(0, |key| key.attempts);
    let before = attempts().await;
    eventually("the next owner to count on", async || attempts().await > before + 1).await;
    is_fixed.store(true, Ordering::SeqCst);
    world.until_lag("billing", 0).await;

    let handled = handled.lock().unwrap().clone();
    assert_once_in_order(&Vec::from_iter(handled.iter().map(text)), KEYS, 40);
    assert_eq!(BTreeSet::from_iter(handled.iter().map(|it| (it.shard(), it.id()))).len(), handled.len());
    assert_tokens_and_sequences_rise(&handled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delay_of_days_outlives_its_member_until_an_operator_ends_it() {
    let world = World::with_billing(Kind::Standalone, 1, by_key(Create::default())).await;
    world.fill(2, 0..2).await;
    let subscribe =
        async || world.client.consumer("orders", "billing").parallelism(1).subscribe().await.unwrap();
    let mut first = subscribe().await;
    let delayed = in_time(first.next()).await.unwrap().unwrap();
    let (key, id) = (delayed.key().cloned().unwrap(), delayed.id());
    delayed.retry_after(Duration::from_hours(72));
    for _ in 0..2 {
        let other = in_time(first.next()).await.unwrap().unwrap();
        assert_ne!(other.key(), Some(&key));
        other.ack();
    }
    first.close().await.unwrap();
    let [held] = &world.held_keys().await[..] else { panic!("not one held key") };
    assert_eq!((held.state, held.records, held.retry_in_ms / 3_600_000), (HeldState::Delayed, 2, 71));

    let mut second = subscribe().await;
    let request = HeldKeyRequest { key_hash: Some(held.key_hash), ..HeldKeyRequest::default() };
    world.admin.retry_held_key("orders", "billing", &request).await.unwrap();
    let again = in_time(second.next()).await.unwrap().unwrap();
    assert_eq!((again.id(), again.attempt()), (id, 2));
    in_time(again.commit()).await.unwrap();
    in_time(in_time(second.next()).await.unwrap().unwrap().commit()).await.unwrap();
    assert_eq!(world.held_keys().await, []);
}
