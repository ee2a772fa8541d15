//! When Redis loses events, that is said, and no version is given out twice in silence.

use futures_util::TryStreamExt;
use rsc::api::{Change, Create};
use rsc_event_store::{Error, EventStore, Expected};
use rsc_testkit::{Redis, eventually};

use crate::world::{Seen, Servers, World, bucket_of, event, feed_of, in_time};

/// Gives `id` the versions 1 to 3, and returns what takes its bucket back to the first, as a failover can.
async fn with_lost_commits<'w>(world: &'w World, store: &EventStore, id: &str) -> impl AsyncFn() + use<'w> {
    let bucket = bucket_of(id);
    let keys = [bucket.clone(), format!("{bucket}:log:0"), format!("{bucket}:{id}:events")];
    store.append(id, Expected::NoStream, &[event(1)]).await.unwrap();
    let mut undo = redis::pipe();
    for key in &keys {
        let dump: Vec<u8> = world.redis().call(&["DUMP", key]).await.unwrap();
        undo.cmd("RESTORE").arg(key).arg(0).arg(dump).arg("REPLACE");
    }
    for version in 1..3 {
        store.append(id, Expected::Exact(version), &[event("lost")]).await.unwrap();
    }
    store.flush().await.unwrap();
    async move || {
        undo.clone().atomic().exec_async(&mut world.redis().connection().await.unwrap()).await.unwrap();
        world.redis().proxy().cut();
    }
}

async fn forget_watermark(world: &World, id: &str) {
    let field = format!("relay:{}", bucket_of(id).trim_matches(|c: char| !c.is_ascii_digit()));
    world.run(&["HDEL", "{bank:0}:guard", &field]).await;
}

fn is_fork<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Err(Error::Forked { .. }))
}

#[tokio::test]
async fn a_bucket_that_is_behind_the_feed_stops_until_the_category_is_made_again() {
    let world = World::standalone(feed_of(2)).await;
    // Only the feed knows of these commits: first in the generation that has them, then after a reshard.
    for (id, reshards) in [("a", false), ("b", true)] {
        let store = world.process().await;
        let roll_back = with_lost_commits(&world, &store, id).await;
        drop(store);
        roll_back().await;
        if reshards {
            world.scale(3).await;
        }
        let fresh = world.process().await;
        assert!(is_fork(&fresh.append(id, Expected::Exact(1), &[event("other")]).await));
        assert_eq!(fresh.stream_version(id).await, Ok(1));
    }
    let store = world.process().await;
    store.append("in another bucket", Expected::NoStream, &[event(1)]).await.unwrap();
    assert!(is_fork(&in_time(Seen::default().join(&store, "p").task).await.unwrap()));

    world.admin.delete_category("bank", Change::default()).await.unwrap();
    world.admin.create_category("bank", feed_of(1)).await.unwrap();
    assert!(matches!(store.append("a", Expected::Any, &[event(2)]).await, Err(Error::Deleted(_))));
    let (store, seen) = (world.process().await, Seen::default());
    store.append("a", Expected::Exact(1), &[event(2)]).await.unwrap();
    let member = seen.join(&store, "p");
    seen.until(4).await;
    member.leave().await;
}

#[tokio::test]
async fn a_running_process_notices_what_redis_has_forgotten_everywhere() {
    let world = World::standalone(feed_of(1)).await;
    let (store, seen) = (world.process().await, Seen::default());
    let roll_back = with_lost_commits(&world, &store, "a").await;
    let mut projection = seen.join(&world.process().await, "p").task;
    seen.until(3).await;
    forget_watermark(&world, "a").await;
    roll_back().await;
    assert!(is_fork(&store.append("a", Expected::Any, &[event("other")]).await));
    assert_eq!(store.stream_version("a").await, Ok(1));
    assert!(is_fork(&in_time(&mut projection).await.unwrap()));

    store.append("b", Expected::Any, &[event(1)]).await.unwrap();
    world.run(&["DEL", &format!("{}:log:0", bucket_of("b"))]).await;
    assert!(is_fork(&store.append("b", Expected::Any, &[event(2)]).await));

    world.run(&["FLUSHALL"]).await;
    eventually("the feed to be rebuilt", async || world.feed_length().await == 0).await;
    let is_missing = |error| matches!(error, Error::MissingBucket { .. });
    for store in [store, world.process().await] {
        assert!(is_missing(store.append("c", Expected::NoStream, &[event(1)]).await.unwrap_err()));
        assert!(is_missing(store.stream_version("c").await.unwrap_err()));
        assert!(is_missing(store.commits().try_collect::<Vec<_>>().await.unwrap_err()));
    }
}

#[tokio::test]
async fn a_projection_stops_when_commits_that_only_it_remembers_are_lost() {
    let world = World::standalone(feed_of(1)).await;
    let (store, seen) = (world.process().await, Seen::default());
    let roll_back = with_lost_commits(&world, &store, "a").await;
    // After this, the next store's sweep has no reason to look at the commits.
    let relayed = async || world.redis().call::<Option<String>>(&["HGET", &bucket_of("a"), "relayed"]).await;
    eventually("the sweep", async || relayed().await.unwrap().is_some_and(|it| it.starts_with("3 "))).await;
    drop(store);
    let projection = seen.join(&world.process().await, "p").task;
    seen.until(3).await;
    forget_watermark(&world, "a").await;
    roll_back().await;
    assert!(is_fork(&in_time(projection).await.unwrap()));
    assert!(is_fork(&world.process().await.append("a", Expected::Exact(1), &[event("other")]).await));
}

#[tokio::test]
async fn a_projection_gets_the_commits_that_the_feed_has_lost() {
    let world = World::standalone(feed_of(1)).await;
    let (store, seen) = (world.process().await, Seen::default());
    for id in ["idle", "busy"] {
        store.append(id, Expected::NoStream, &[event(1)]).await.unwrap();
    }
    store.flush().await.unwrap();
    world.run(&["DEL", "bank:0"]).await;
    store.append("busy", Expected::Exact(1), &[event(2)]).await.unwrap();
    store.flush().await.unwrap();
    world.run(&["XADD", "bank:0", "*", "payload", "no commit"]).await;
    let member = seen.join(&store, "p");
    seen.until(3).await;
    member.leave().await;
}

#[tokio::test]
async fn a_read_shows_no_commit_that_a_switchover_is_about_to_discard() {
    let primary = Redis::start().await.unwrap();
    let replica = primary.start_replica().await.unwrap();
    let feed = Create { min_replicas: Some(1), ..feed_of(1) };
    let world = World::on(Servers::Standalone(primary.into()), 1, feed).await;
    let urls = format!("{},{}", world.redis().url(), replica.url());
    let (writer, reader) = (world.process_at(&urls).await, world.process_at(&urls).await);
    writer.append("a", Expected::NoStream, &[event(1)]).await.unwrap();
    assert_eq!(reader.stream_version("a").await, Ok(1));
    let key = format!("{}:a:events", bucket_of("a"));

    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    let [writer, reader] = [writer, reader].map(|store| store.with_timeout(std::time::Duration::ZERO));
    let doomed = writer.append("a", Expected::Exact(1), &[event("doomed")]).await;
    assert!(
        matches!(&doomed, Err(Error::Unknown(cause)) if cause.to_string().contains("failover")),
        "{doomed:?}"
    );
    assert_eq!(world.redis().call::<u64>(&["HGET", &key, "version"]).await.unwrap(), 2);
    assert_ne!(reader.stream_version("a").await, Ok(2));
}
