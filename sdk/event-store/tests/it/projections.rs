//! A projection gets every event without a gap, whatever the feed still holds.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::try_join_all;
use rsc::api::{Change, Create};
use rsc_event_store::{EventStore, Expected};
use rsc_testkit::{Redis, Sandbox, eventually};
use tokio_util::sync::CancellationToken;

use crate::world::{Seen, Servers, World, bucket_of, event, feed_of, in_time, keep_appending};

/// One event for each of 40 aggregates, and 600 for one more.
async fn fill(store: &EventStore) -> u64 {
    let ids = (0..640).map(|id| format!("a{}", if id < 40 { id } else { 0 }));
    try_join_all(ids.map(async |id| store.append(&id, Expected::Any, &[event(0)]).await)).await.unwrap();
    store.flush().await.unwrap();
    640
}

#[tokio::test]
async fn after_the_feed_is_trimmed_and_everything_restarted_a_new_projection_gets_it_all() {
    let redis =
        Redis::builder().args(["--appendonly", "yes", "--appendfsync", "always"]).start().await.unwrap();
    let world = World::on(Servers::Standalone(redis.into()), 1, Create { keep: Some(0), ..feed_of(2) }).await;
    let (store, old) = (world.process().await, Seen::default());
    let (member, mut events) = (old.join(&store, "old"), fill(&store).await);
    old.until(events).await;
    // A replay can have brought the events, with their records in the feed still unread.
    eventually("the feed to be trimmed", async || world.feed_length().await == 0).await;
    member.leave().await;
    drop(store);
    world.coordinators.node(1).kill();
    world.redis().restart().await.unwrap();
    world.coordinators.node(1).restart().await.unwrap();

    // Two members replay while events go on, the feed is resharded, and one of them leaves.
    let (store, new, stop) = (world.process().await, Seen::default(), CancellationToken::new());
    let appender = keep_appending(store.clone(), &stop);
    let (first, second) = (new.join(&store, "new"), new.join(&world.process().await, "new"));
    new.until(1).await;
    world.scale(3).await;
    first.leave().await;
    stop.cancel();
    events += in_time(appender).await.unwrap();
    let member = old.join(&store, "old");
    for (seen, name) in [(&new, "new"), (&old, "old")] {
        eventually("the projection to catch up", async || store.lag(name).await.unwrap() == 0).await;
        assert_eq!((seen.events(), seen.repeats()), (events, 0), "{name}");
    }
    tokio::join!(member.leave(), second.leave());

    world.admin.delete_group("bank", "old", Change::default()).await.unwrap();
    let rebuilt = Seen::default();
    let member = rebuilt.join(&store, "old");
    rebuilt.until(events).await;
    member.leave().await;
}

#[tokio::test]
async fn a_member_dies_in_mid_replay_and_a_handler_fails_and_panics() {
    let world = World::standalone(feed_of(1)).await;
    let store = world.process().await;
    let events = fill(&store).await;
    let late = Create { start_from: Some(rsc::StartFrom::Latest), ..Create::default() };
    world.admin.create_group("bank", "p", late).await.unwrap();

    // Ending a runtime is as abrupt as a kill: nothing is committed, and nobody says goodbye.
    let (seen, stuck) = (Seen::default(), CancellationToken::new());
    let client = rsc::Client::builder(world.coordinators.url()).token(world.coordinators.token());
    let (client, own, reached) = (client.redis(&world.redis_url), seen.clone(), stuck.clone());
    let doomed = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    doomed.spawn(async move {
        let store = EventStore::open(&client.connect().await.unwrap(), "bank").await.unwrap();
        let handler = move |event: rsc_event_store::Projected| {
            let (own, reached) = (own.clone(), reached.clone());
            async move {
                if event.version == 400 {
                    reached.cancel();
                    std::future::pending::<()>().await;
                }
                own.note(&event.aggregate, event.version);
                anyhow::Ok(())
            }
        };
        store.subscribe("p").run(handler).await
    });
    in_time(stuck.cancelled()).await;
    doomed.shutdown_background();

    let (own, failures, stop) = (seen.clone(), Arc::new(AtomicU64::new(0)), CancellationToken::new());
    let successor = store.subscribe("p").shutdown_on(stop.clone().cancelled_owned()).run(move |event| {
        let (own, failures) = (own.clone(), failures.clone());
        async move {
            if event.payload == "fails" {
                let before = failures.fetch_add(1, Ordering::Relaxed);
                if before == 1 {
                    std::panic::resume_unwind(Box::new("a panic, without its backtrace"));
                }
                anyhow::ensure!(before > 1, "not yet");
            }
            own.note(&event.aggregate, event.version);
            Ok(())
        }
    });
    let successor = tokio::spawn(successor);
    seen.until(events).await;
    let repeats = seen.repeats();
    assert!(repeats <= 256 + 40, "{repeats} are more than a page of the replay and the other aggregates");
    store.append("a0", Expected::Any, &[event(1), event("fails"), event(3)]).await.unwrap();
    seen.until(events + 3).await;
    stop.cancel();
    in_time(successor).await.unwrap().unwrap();
    assert_eq!(seen.repeats(), repeats);
}

#[tokio::test]
async fn a_member_replays_nothing_of_a_bucket_that_a_later_grant_has_taken() {
    let world = World::standalone(feed_of(1)).await;
    let (store, seen) = (world.process().await, Seen::default());
    // A replay goes through the buckets in order, and the first is not `ada`'s.
    let is_in_first = |id: &String| bucket_of(id) == "{bank/0}";
    let taken = (0..).map(|number: u32| number.to_string()).find(is_in_first).unwrap();
    for (id, events) in [(&*taken, &[event(1), event(2)][..]), ("ada", &[event(1)])] {
        store.append(id, Expected::NoStream, events).await.unwrap();
        let is_noted = async || world.redis().call::<bool>(&["HEXISTS", &bucket_of(id), "relayed"]).await;
        eventually("the sweep", async || is_noted().await.unwrap()).await;
    }
    let late = Create { start_from: Some(rsc::StartFrom::Latest), ..Create::default() };
    let group = world.admin.create_group("bank", "p", late).await.unwrap().incarnation;
    world.run(&["HSET", "{bank/0}", "projection:p", &format!("{group} 1000000 0 0000000000000000")]).await;
    let member = seen.join(&store, "p");
    eventually("the other bucket's checkpoint", async || store.lag("p").await.unwrap() < 2).await;
    member.leave().await;
    assert_eq!((seen.events(), store.lag("p").await), (1, Ok(1)));
}

#[tokio::test]
async fn the_example_runs_twice_with_the_documented_acls() {
    let redis = Redis::start().await.unwrap();
    for rule in include_str!("../../../../docs/guides/redis.md").split("\nACL SETUSER").skip(1) {
        let rule =
            format!("ACL SETUSER {}", rule.split("```").next().unwrap()).replace("orders", "example-bank");
        redis.call::<()>(&Vec::from_iter(rule.split_whitespace())).await.unwrap();
    }
    let url = |user| redis.url().replace("://", &format!("://{user}:PASSWORD@"));
    let coordinators = rsc_testkit::Coordinators::start(1, &url("rsc-coordinator")).await.unwrap();
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/bank");
    assert!(program.is_file(), "run `cargo build --example bank` first");
    for run in ["first", "second"] {
        let mut command = Command::new(&program);
        command.env_clear().env("RSC_URL", coordinators.url()).env("RSC_TOKEN", coordinators.token());
        command.env("RSC_REDIS", url("rsc-client"));
        let bank = Sandbox::new().unwrap().spawn(run, command).unwrap();
        assert!(bank.wait().await.unwrap().success() && bank.log().contains("agree"), "{}", bank.log());
    }
    assert_eq!(redis.call::<Vec<redis::Value>>(&["ACL", "LOG"]).await.unwrap(), []);
}
