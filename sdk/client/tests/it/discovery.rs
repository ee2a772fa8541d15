//! Finding a node that works, and saying what is down when none does.

use std::time::Duration;

use rsc::api::Change;
use rsc::{Client, Error};
use rsc_testkit::{Coordinators, Port, eventually_ok};

use crate::world::{Kind, World, plain};

const SHORT: Duration = Duration::from_secs(3);

#[tokio::test]
async fn one_live_seed_is_enough_even_after_it_dies() {
    let world = World::start(Kind::Standalone, 3).await;
    let nobody = Port::reserve().unwrap();
    let seed = world.coordinators.leader().await.unwrap();
    let urls = format!("http://{} , {}/", nobody.address(), seed.url());
    let admin = world.builder(urls).connect().await.unwrap().admin();
    seed.kill();
    admin.create_stream("orders", plain(2)).await.unwrap();
    assert_ne!(admin.cluster().await.unwrap().node_id, seed.id());
}

#[tokio::test]
async fn calls_go_to_the_leader_and_around_it_while_it_is_frozen() {
    let world = World::start(Kind::Standalone, 3).await;
    let follower = world.coordinators.followers().await.unwrap()[0].url();
    let admin = world.builder(follower).connect().await.unwrap().admin();
    let leader = eventually_ok("a call to reach the leader", async || {
        let view = admin.cluster().await.unwrap();
        if view.leader_id == Some(view.node_id) { Ok(view.node_id) } else { Err("a follower") }
    });
    let leader = world.coordinators.node(leader.await);
    leader.freeze();
    admin.create_stream("orders", plain(2)).await.unwrap();
    assert_ne!(admin.cluster().await.unwrap().node_id, leader.id());

    let frozen_first = format!("{},{}", leader.url(), world.coordinators.url());
    let admin = world.builder(frozen_first).connect().await.unwrap().admin();
    assert_eq!(admin.stream("orders").await.unwrap().shard_count, 2);
}

#[tokio::test]
async fn another_cluster_among_the_seeds_is_never_used() {
    let world = World::start(Kind::Standalone, 1).await;
    let other = Coordinators::start(1, &world.redis_url).await.unwrap();
    let urls = format!("{},{}", world.coordinators.url(), other.url());
    let admin = world.builder(urls).timeout(SHORT).connect().await.unwrap().admin();
    world.coordinators.node(1).kill();
    let error = admin.create_stream("orders", plain(1)).await.unwrap_err();
    assert!(matches!(error, Error::WrongCluster(_)), "{error}");
    let other = Client::builder(other.url()).token(other.token()).connect().await.unwrap();
    assert_eq!(other.admin().streams().await.unwrap(), []);
}

#[tokio::test]
async fn a_change_whose_reply_is_lost_acts_once() {
    let world = World::start(Kind::Standalone, 1).await;
    let (client, proxy) = world.client_behind_proxy().await;
    let lost = proxy.drop_reply_to("POST /coord/v1/streams/orders");
    client.admin().create_stream("orders", plain(2)).await.unwrap();
    lost.dropped().await;
    let lost = proxy.drop_reply_to("/scale");
    client.admin().scale("orders", 3, Change::default()).await.unwrap();
    lost.dropped().await;
    assert_eq!(world.admin.migrations("orders").await.unwrap().migrations.len(), 1);
}

#[tokio::test]
async fn a_call_says_whether_the_quorum_or_every_node_is_down() {
    let world = World::start(Kind::Standalone, 3).await;
    let hasty = world.builder(world.coordinators.url()).timeout(SHORT).connect().await.unwrap().admin();
    world.coordinators.followers().await.unwrap().iter().for_each(|node| node.kill());
    let (patient, hasty_error) = tokio::join!(world.admin.create_stream("a", plain(1)), hasty.streams());
    for error in [patient.unwrap_err(), hasty_error.unwrap_err()] {
        assert!(matches!(error, Error::QuorumUnavailable(_)) && error.is_retryable(), "{error}");
    }

    world.coordinators.nodes().iter().for_each(|node| node.kill());
    let error = hasty.streams().await.unwrap_err();
    assert!(matches!(error, Error::CoordinatorsUnreachable(_)), "{error}");
    assert!(world.coordinators.urls().iter().all(|url| error.to_string().contains(url)), "{error}");
}

#[tokio::test]
async fn a_call_says_that_redis_is_down() {
    let world = World::with_orders(Kind::Standalone, 1).await;
    let hasty = world.builder(world.coordinators.url()).timeout(SHORT).connect().await.unwrap().admin();
    world.servers()[0].kill();
    let errors = tokio::join!(
        async { world.admin.create_stream("a", plain(1)).await.unwrap_err() },
        async { hasty.create_stream("b", plain(1)).await.unwrap_err() },
        async { world.client.producer("orders").await.unwrap_err() },
    );
    for error in <[Error; 3]>::from(errors) {
        assert!(matches!(error, Error::RedisUnavailable(_)), "{error}");
    }
}

#[tokio::test]
async fn bad_settings_are_named_and_secrets_are_not() {
    let nobody = Port::reserve().unwrap();
    let url = format!("http://{}", nobody.address());
    let builder = |urls: &str| Client::builder(urls).token("hunter2");
    for (builder, cause) in [
        (builder(" , "), "no coordinator URL"),
        (builder(&format!("{url},{}", nobody.address())), "URL 2"),
        (builder(&url.replace("//", "//admin:hunter2@")), "password"),
        (builder(&url).token("hunter2\n2"), "control character"),
        (builder(&url).timeout(Duration::MAX), "timeout"),
        (builder(&url).redis(url.replace("//", "//:hunter2@")), "Redis"),
        (Client::builder(&url), "RSC_TOKEN"),
    ] {
        let shown = format!("{builder:?}");
        let error = builder.connect().await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_retryable(), "{error}");
        assert!(!format!("{shown} {error:?}").contains("hunter2"), "{error:?}");
    }
}
