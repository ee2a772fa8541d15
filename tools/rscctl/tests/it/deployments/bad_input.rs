//! Keys, entries and settings that someone else put into Redis.

use std::time::Instant;

use rsc::api::{Condition, Create};
use rsc::{Cause, KeyLayout, SendError};
use rsc_shard::guard_key;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::environment::{Environment, Kind, on_standalone_and_cluster, shards};
use super::traffic::{TestConsumer, TestProducer, record};
use crate::world::records;

on_standalone_and_cluster!(
    a_shard_and_then_its_guard_has_the_wrong_type,
    another_program_adds_entries,
    a_new_stream_meets_a_taken_key_or_the_policy_allkeys_lru,
);

async fn a_shard_and_then_its_guard_has_the_wrong_type(kind: Kind) {
    let env = Environment::with_billing(kind, shards(1)).await;
    let ((key, server), sender) = (env.first_shard().await, TestProducer::start(&env.client).await);
    let reader = TestConsumer::start(&env.client, "billing");
    env.create("audit", Create::default()).await;
    for (round, spoiled) in (0..).zip([key.clone(), guard_key(&env.shards().await[0].stream_key)]) {
        let (began, before) = (Instant::now(), env.servers.total("total_error_replies").await);
        server.call::<()>(&["SET", &spoiled, "text"]).await.unwrap();
        let named = |said: &str| said.contains("wrong type") && said.contains(&format!("`{spoiled}`"));

        let error = sender.producer.send_record(record(round)).await.unwrap_err();
        assert!(
            matches!(&error, SendError::NotStored(Cause::RedisRefused(cause)) if named(cause)),
            "{error}"
        );
        assert!(named(&env.feed("produce orders", "1\n").await.fails_with("not stored").err));
        let mut consume = env.command("consume orders --group audit --member-id m").spawn().unwrap();
        let mut warnings = BufReader::new(consume.stderr.take().unwrap()).lines();
        while !named(&warnings.next_line().await.unwrap().unwrap()) {}
        assert_eq!(env.until_problem(&["wrong type", &spoiled]).await.status, Condition::Degraded);
        assert!(named(&env.rscctl("doctor").await.fails_with("problem").out));
        let errors = env.servers.total("total_error_replies").await - before;
        assert!(errors < 50 * (1 + began.elapsed().as_secs()), "{errors} errors in {:?}", began.elapsed());
        assert_eq!(server.call::<String>(&["GET", &spoiled]).await.unwrap(), "text");

        server.call::<()>(&["DEL", &spoiled]).await.unwrap();
        sender.send(round..round + 1).await;
        reader.until_handled(round..round + 1).await;
        env.until_healthy().await;
    }
    reader.stop().await;
}

async fn another_program_adds_entries(kind: Kind) {
    let env = Environment::with_billing(kind, shards(1)).await;
    let ((key, server), sender) = (env.first_shard().await, TestProducer::start(&env.client).await);
    server.call::<()>(&["XADD", &key, "*", "colour", "red"]).await.unwrap();
    server.call::<()>(&["XADD", &key, "99999999999999-7", "rsc:key", "k"]).await.unwrap();
    sender.send(0..1).await;
    server.call::<()>(&["XADD", &key, &format!("{0}-{0}", u64::MAX), "payload", "last"]).await.unwrap();

    let read = records(&env.rscctl("consume orders --group billing --max 4").await.ok());
    let seen = (&read[0]["fields"]["colour"], &read[1]["key"], &read[2]["fields"]["payload"]);
    assert_eq!(seen, (&"red".into(), &"k".into(), &"0".into()));
    env.until_lag("billing", 0).await;
    let error = sender.producer.send_record(record(1)).await.unwrap_err();
    let said = error.to_string();
    assert!(
        matches!(error, SendError::NotStored(_)) && said.contains(&key) && said.contains("highest id"),
        "{said}"
    );

    server.call::<()>(&["XGROUP", "CREATE", &key, "theirs", "0"]).await.unwrap();
    assert!(env.rscctl("stream describe orders").await.ok().contains("theirs (foreign)"));
    assert!(env.rscctl("doctor").await.out.contains("XGROUP DESTROY"));
}

async fn a_new_stream_meets_a_taken_key_or_the_policy_allkeys_lru(kind: Kind) {
    let env = Environment::start(kind, 0).await;
    let server = env.servers.of("orders:1").await;
    server.call::<()>(&["LPUSH", "orders:1", "theirs"]).await.unwrap();
    let plain = Create { key_layout: Some(KeyLayout::Plain), ..shards(2) };
    let error = env.admin.create_stream("orders", plain).await.unwrap_err();
    assert!(error.to_string().contains("`orders:1`"), "{error}");
    assert_eq!(server.call::<u32>(&["LLEN", "orders:1"]).await.unwrap(), 1);

    server.call::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await.unwrap();
    env.rscctl("stream create other --shards 1").await.fails_with("maxmemory-policy allkeys-lru");
    env.until_problem(&["allkeys-lru"]).await;
    assert_eq!(env.admin.streams().await.unwrap(), []);
}
