//! Each commit is in the feed once and in order, whoever relays it and whoever dies.

use rsc::api::{Change, Create};
use rsc_event_store::{Error, Expected};
use rsc_testkit::{Redis, eventually, eventually_ok};
use tokio_util::sync::CancellationToken;

use crate::world::{Seen, Servers, World, bucket_of, event, feed_of, in_time, keep_appending};

/// Only a commit on its way to the feed has its aggregate's id behind its length.
const RELAY_OF_VICTIM: &[u8] = b"\0\0\0\x06victim";

#[tokio::test]
async fn the_appender_dies_between_commit_and_relay() {
    let world = World::standalone(feed_of(1)).await;
    let die = async |payload| {
        let (appender, proxy) = world.process_behind_proxy().await;
        let relay = proxy.hold_request(RELAY_OF_VICTIM);
        appender.append("victim", Expected::Any, &[event(payload)]).await.unwrap();
        relay.caught().await;
        (relay, proxy)
    };
    drop(die(1).await);
    assert_eq!(world.feed_length().await, 0);

    // A projection is all that runs.
    let (seen, store) = (Seen::default(), world.process().await);
    let member = seen.join(&store, "p");
    seen.until(1).await;
    // Requests of the dead can still arrive: after another's relay, and after a reshard.
    let (same_generation, earlier_generation) = (die(2).await, die(3).await);
    seen.until(3).await;
    same_generation.0.release().await;
    world.scale(3).await;
    store.append("victim", Expected::Any, &[event(4)]).await.unwrap();
    seen.until(4).await;
    earlier_generation.0.release().await;
    member.leave().await;
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn a_relay_that_missed_reshards_is_refused_and_one_that_died_unanswered_is_not_repeated() {
    let world = World::standalone(feed_of(1)).await;
    let (appender, proxy) = world.process_behind_proxy().await;
    appender.append("victim", Expected::Any, &[event(1)]).await.unwrap();
    appender.flush().await.unwrap();
    let relay = proxy.hold_request(RELAY_OF_VICTIM);
    appender.append("victim", Expected::Any, &[event(2)]).await.unwrap();
    relay.caught().await;
    drop(appender);
    // The shard has the commit, and the bucket does not know.
    relay.release().await;
    eventually("the commit", async || world.feed_length().await == 2).await;
    world.scale(4).await;

    let (appender, proxy) = world.process_behind_proxy().await;
    let relay = proxy.hold_request(RELAY_OF_VICTIM);
    appender.append("victim", Expected::Any, &[event(3)]).await.unwrap();
    relay.caught().await;
    drop(appender);
    world.scale(7).await;
    let store = world.process().await;
    store.append("victim", Expected::Any, &[event(4)]).await.unwrap();
    store.flush().await.unwrap();
    relay.release().await;
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn three_relays_race_through_reshards_a_slot_migration_and_a_failover() {
    let world = World::cluster(1, Create { initial_shard_count: Some(2), ..Create::default() }).await;
    let (store, seen, stop) = (world.process().await, Seen::default(), CancellationToken::new());
    let member = seen.join(&store, "p");
    let mut appenders = Vec::new();
    for _ in 0..3 {
        appenders.push(keep_appending(world.process().await, &stop));
    }
    let cluster = world.redis_cluster();
    let slot = cluster.slot_of(&bucket_of("a0")).await.unwrap();
    for shards in [5, 1, 3, 2] {
        seen.until(seen.events() + 20).await;
        world.scale(shards).await;
        let owner = cluster.owner(slot).await.unwrap();
        match shards {
            1 => cluster.migrate_slot(slot, (owner + 1) % 3).await.unwrap(),
            3 => drop(cluster.failover(owner).await.unwrap()),
            _ => {}
        }
    }
    stop.cancel();
    let mut events = 0;
    for appender in appenders {
        events += in_time(appender).await.unwrap();
    }
    seen.until(events).await;
    member.leave().await;
    assert_eq!((seen.events(), seen.repeats()), (events, 0));
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn the_leader_dies_at_each_step_of_a_reshard_and_appends_need_no_coordinator() {
    let redis = Redis::builder().proxied().start().await.unwrap();
    let direct = redis.direct_url();
    let world = World::on(Servers::Standalone(redis.into()), 3, feed_of(2)).await;
    let (store, seen, stop) = (world.process_at(&direct).await, Seen::default(), CancellationToken::new());
    let member = seen.join(&store, "p");
    let appender = keep_appending(store.clone(), &stop);

    // The leader's requests that create a shard, seal the last one, and open the next generation.
    let open_in_generation_4 = "$1\r\n4\r\n$4\r\nopen\r\n";
    for (shards, step) in
        [(3, Some("bank:2")), (4, Some("\r\nsealed\r\n")), (2, Some(open_in_generation_4)), (5, None)]
    {
        seen.until(seen.events() + 10).await;
        let leader = world.coordinators.leader().await.unwrap();
        let held = step.map(|step| world.redis().proxy().hold_request(step));
        let scaled = world.admin.scale("bank", shards, Change::default());
        match &held {
            Some(held) => tokio::select! {
                () = held.caught() => {}
                _ = async { drop(scaled.await); std::future::pending::<()>().await } => {}
            },
            None => drop(scaled.await.unwrap()),
        }
        leader.kill();
        eventually_ok("the reshard", async || world.admin.scale("bank", shards, Change::default()).await)
            .await;
        world.scale(shards).await;
        if let Some(held) = held {
            held.release().await;
        }
        leader.restart().await.unwrap();
    }

    store.flush().await.unwrap();
    let drained = async || world.admin.stream("bank").await.unwrap().active_migration.is_none();
    eventually("the projection to pass the reshards", drained).await;
    seen.until(seen.events() + 30).await;
    world.coordinators.nodes().iter().for_each(|node| node.kill());
    store.append("in a bucket that nobody has used", Expected::NoStream, &[event(0)]).await.unwrap();
    seen.until(seen.events() + 30).await;
    stop.cancel();
    let events = in_time(appender).await.unwrap() + 1;
    for node in world.coordinators.nodes() {
        node.restart().await.unwrap();
    }
    seen.until(events).await;
    member.leave().await;
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn appends_go_on_while_the_feed_is_full_or_has_no_shards() {
    let world = World::standalone(Create { max_len: Some(1), ..feed_of(1) }).await;
    let store = world.process().await;
    let hasty = store.clone().with_timeout(std::time::Duration::from_millis(100));
    let waits_because = async |cause: &str| {
        store.append("a", Expected::Any, &[event(0)]).await.unwrap();
        let says =
            async || matches!(hasty.flush().await, Err(Error::NotRelayed(text)) if text.contains(cause));
        eventually(cause, says).await;
    };
    store.append("a", Expected::Any, &[event(0)]).await.unwrap();
    store.flush().await.unwrap();
    waits_because("full").await;
    world.scale(0).await;
    waits_because("no shards").await;
    assert_eq!(world.feed_length().await, 1);

    let roomy = rsc::api::Update { max_len: Some(100), ..Default::default() };
    world.admin.update_stream("bank", roomy).await.unwrap();
    world.scale(2).await;
    world.assert_feed_is_the_history(&store).await;
}
