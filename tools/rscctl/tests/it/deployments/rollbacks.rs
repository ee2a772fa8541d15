//! Redis goes back to an earlier state, or its clock steps, while something else happens too.

use rsc::api::Create;
use rsc::consumer::Loss;
use rsc_testkit::{Redis, eventually};
use tokio::io::AsyncWriteExt;

use super::environment::{Environment, Kind, Servers, number, shards};
use super::traffic::{TestConsumer, TestProducer};
use crate::world::wait_for;

async fn save(redis: &Redis) {
    redis.call::<()>(&["SAVE"]).await.unwrap();
}

async fn until_losses(env: &Environment, count: u64) {
    let reported = async || env.admin.health().await.is_ok_and(|health| health.loss_count >= count);
    eventually("the loss in health", reported).await;
    assert_eq!(env.health().await.loss_count, count);
}

/// Sends with a producer that then ends, so that it can report nothing.
async fn send_and_exit(env: &Environment, numbers: std::ops::Range<u64>) {
    let sender = TestProducer::start(&env.client).await;
    sender.send(numbers).await;
    sender.producer.close().await.unwrap();
}

async fn add_by_hand(redis: &Redis, key: &str, numbers: std::ops::Range<u64>) {
    for number in numbers {
        redis.call::<()>(&["XADD", key, "*", "payload", &number.to_string()]).await.unwrap();
    }
}

#[tokio::test]
async fn all_nodes_die_with_redis_and_new_records_make_up_for_the_lost_ones() {
    let env = Environment::with_billing(Kind::Standalone, shards(1)).await;
    let ((key, redis), node) = (env.first_shard().await, env.coordinators.node(1));
    send_and_exit(&env, 0..10).await;
    save(redis).await;
    let committed = async || env.admin.cluster().await.unwrap().commit_index;
    send_and_exit(&env, 10..60).await;
    // A checkpoint is all that an idle cluster commits. The first may be of the first ten records.
    let before = committed().await;
    eventually("a checkpoint", async || committed().await > before).await;
    let before = committed().await;
    add_by_hand(redis, &key, 60..61).await;
    eventually("another checkpoint", async || committed().await > before).await;

    node.kill();
    redis.restart().await.unwrap();
    add_by_hand(redis, &key, 100..200).await;
    node.restart().await.unwrap();
    until_losses(&env, 1).await;

    // The group had read none of them, and its first reader comes only now.
    let reader = TestConsumer::start(&env.client, "billing");
    eventually("the group to be told", async || reader.losses() == [Loss::Unread]).await;
    reader.until_handled(100..200).await;
    reader.stop().await;
}

#[tokio::test]
async fn a_rollback_that_only_a_producer_noticed_reaches_health_across_a_reshard() {
    let env = Environment::with_billing(Kind::Standalone, shards(1)).await;
    let ((_, redis), node) = (env.first_shard().await, env.coordinators.node(1));
    let sender = TestProducer::start(&env.client).await;
    save(redis).await;
    node.kill();
    sender.send(0..5).await;
    redis.restart().await.unwrap();
    node.restart().await.unwrap();
    env.scale("orders", 2).await;
    sender.send(5..50).await;
    eventually("the producer to be told", async || sender.lossy_shards() == [0]).await;
    until_losses(&env, 1).await;
}

#[tokio::test]
async fn data_and_clock_both_go_back_so_that_new_records_get_the_ids_of_lost_ones() {
    let server = Redis::builder().proxied().start().await.unwrap();
    let (direct, proxied) = (server.direct_url(), server.url());
    let env = Environment::on(Servers::Standalone(vec![server]), &direct, &proxied, &[]).await;
    env.create("billing", shards(1)).await;
    let (key, redis) = env.first_shard().await;
    // Redis numbers entries on from its last id while its clock is behind that.
    redis.call::<()>(&["XADD", &key, "9000000000000-0", "payload", "0"]).await.unwrap();
    let reader = TestConsumer::start(&env.client, "billing");
    env.until_lag("billing", 0).await;
    save(redis).await;
    add_by_hand(redis, &key, 1..6).await;
    reader.until_handled(1..6).await;
    env.until_lag("billing", 0).await;

    redis.proxy().refuse().await;
    env.coordinators.node(1).freeze();
    redis.restart().await.unwrap();
    add_by_hand(redis, &key, 100..110).await;
    env.coordinators.node(1).thaw();
    redis.proxy().heal().await.unwrap();
    reader.until_handled(100..110).await;
    assert!(matches!(reader.losses()[..], [Loss::RolledBack { .. }]), "{:?}", reader.losses());
    until_losses(&env, 1).await;
}

/// Runs `rscctl produce` on two lines, and `between` once the first is stored.
async fn produce_two_lines(env: &Environment, between: impl AsyncFnOnce()) -> crate::world::Finished {
    let mut child = env.command("produce orders --key-field key").spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"{\"key\":\"a\"}\n").await.unwrap();
    env.until_length(1).await;
    between().await;
    let of = |key: &str| rsc_protocol::shard_for_key(key.as_bytes(), 2.try_into().unwrap());
    let other = ["b", "c", "d", "e", "f"].into_iter().find(|key| of(key) != of("a")).unwrap();
    input.write_all(format!("{{\"key\":\"{other}\"}}\n").as_bytes()).await.unwrap();
    drop(input);
    wait_for(child).await
}

#[tokio::test]
async fn the_clock_steps_five_hours_ahead_between_two_lines() {
    let env = Environment::start(Kind::Standalone, 0).await;
    // With so short a retention, the leader trims the shard and sweeps its producers after each check.
    env.admin.create_stream("orders", Create { retention_ms: Some(1), ..shards(1) }).await.unwrap();
    let (key, redis) = env.first_shard().await;
    let guard = format!("{{{key}}}:guard");
    let step = async || {
        // To Redis, that is the same as if the producer had been heard of five hours earlier.
        let script = "for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
            local start, ms = string.match(redis.call('HGET', KEYS[1], field), '^(.* )(%d+)$')
            if string.find(field, '^producer:') then
              redis.call('HSET', KEYS[1], field, start .. string.format('%.0f', ms - 5 * 3600000))
            end
          end";
        redis.call::<()>(&["EVAL", script, "1", &guard]).await.unwrap();
        eventually("a sweep", async || redis.call(&["HEXISTS", &guard, "expiry"]).await.unwrap()).await;
        let fields: Vec<String> = redis.call(&["HKEYS", &guard]).await.unwrap();
        assert!(fields.iter().any(|field| field.starts_with("producer:")), "{fields:?}");
    };
    produce_two_lines(&env, step).await.ok();
    assert_eq!((env.length().await, env.health().await.loss_count), (Some(2), 0));
}

#[tokio::test]
async fn produce_fails_if_a_shard_that_gets_no_later_line_has_lost_one() {
    let env = Environment::with_billing(Kind::Standalone, shards(2)).await;
    let (_, redis) = env.first_shard().await;
    save(redis).await;
    let roll_back = async || {
        env.coordinators.node(1).freeze();
        redis.restart().await.unwrap();
        // A closing producer does not ask for a batch of the last tenth of a second.
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
    };
    produce_two_lines(&env, roll_back).await.fails_with("Redis lost recent writes");
    env.coordinators.node(1).thaw();
    until_losses(&env, 1).await;
}

/// A stream whose sends wait for its one replica, and a consumer that has read the record 0.
async fn replicated() -> (Environment, String, TestConsumer) {
    let env = Environment::start(Kind::Standalone, 1).await;
    env.create("billing", shards(1)).await;
    let (key, reader) = (env.first_shard().await.0, TestConsumer::start(&env.client, "billing"));
    send_and_exit(&env, 0..1).await;
    env.until_lag("billing", 0).await;
    (env, key, reader)
}

#[tokio::test]
async fn a_short_rollback_of_a_replicated_primary_that_only_a_consumer_noticed_reaches_health() {
    let (env, key, reader) = replicated().await;
    let (primary, node) = (&env.servers.all()[0], env.coordinators.node(1));
    node.freeze();
    save(primary).await;
    add_by_hand(primary, &key, 1..2).await;
    reader.until_handled(1..2).await;
    primary.restart().await.unwrap();
    add_by_hand(primary, &key, 2..3).await;
    reader.until_handled(2..3).await;
    assert!(matches!(reader.losses()[..], [Loss::RolledBack { .. }]), "{:?}", reader.losses());
    node.thaw();
    until_losses(&env, 1).await;
}

#[tokio::test]
async fn a_consumer_that_read_what_a_switchover_discards_is_told_of_no_loss() {
    let (env, key, reader) = replicated().await;
    let [old, new] = env.servers.all() else { unreachable!() };
    eventually("the replica to have run for a while", async || number(new, "uptime_in_seconds").await > 2)
        .await;
    env.coordinators.node(1).freeze();
    new.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    add_by_hand(old, &key, 1..2).await;
    reader.until_handled(1..2).await;
    old.kill();
    env.coordinators.node(1).thaw();
    add_by_hand(new, &key, 2..3).await;
    reader.until_handled(2..3).await;
    assert_eq!(reader.losses(), []);
}
