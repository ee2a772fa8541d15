//! TLS, ACL users and wrong passwords.

use rsc::api::{Change, Condition, Create};
use rsc::{Client, Error};
use rsc_testkit::{Authority, Port, Sentinel, eventually};

use super::environment::{Environment, Kind, Servers, on_standalone_and_cluster, shards};
use super::traffic::{TestConsumer, TestProducer, record};
use crate::world::feed;

on_standalone_and_cluster!(the_documented_acls_are_enough, the_password_is_wrong);

async fn add_documented_users(servers: &Servers) {
    let rules = include_str!("../../../../../docs/guides/redis.md").split("\nACL SETUSER").skip(1);
    for rule in rules.filter_map(|rest| rest.split("```").next()) {
        servers.run(&format!("ACL SETUSER {rule}")).await;
    }
}

fn as_user(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
}

/// Runs every script behind dead letters and seeks, and leaves a letter for the stream's delete to sweep.
async fn dead_letter_and_seek(env: &Environment, sender: &TestProducer) {
    env.rscctl("stream update orders --keep 100").await.ok();
    sender.send(200..203).await;
    env.rscctl("consume orders -g billing --exec false --max-attempts 2 --idle-exit 300ms").await.ok();
    let listed = env.rscctl("dlq list orders billing --json").await.json();
    let [first, _, _] = &listed["letters"].as_array().unwrap()[..] else { panic!("{listed}") };
    for action in ["show", "purge --yes"] {
        env.rscctl(&format!("dlq {action} orders billing {}", first["id"].as_str().unwrap())).await.ok();
    }
    env.rscctl("dlq redrive orders billing --all --yes").await.ok();
    assert_eq!(env.lag("billing").await, Some(2));
    env.rscctl("group seek orders billing --earliest --yes").await.fails_with("no longer in the stream");
    assert_eq!(env.rscctl("consume orders -g billing --max 2").await.ok().lines().count(), 2);

    let receipt = sender.producer.send_record(record(203)).await.unwrap();
    env.rscctl("group seek orders billing --time 1h --dry-run").await.ok();
    env.rscctl("group seek orders billing --earliest --yes").await.ok();
    let skip = format!("group skip orders billing --shard {} --id {} --yes", receipt.shard, receipt.id);
    assert!(env.rscctl(&skip).await.ok().contains("It is dead letter"));
}

async fn the_documented_acls_are_enough(kind: Kind) {
    let servers = Servers::start(kind, 1, &[]).await;
    add_documented_users(&servers).await;
    let [own, clients] =
        ["rsc-coordinator:PASSWORD", "rsc-client:PASSWORD"].map(|it| as_user(&servers.url(), it));
    let env = Environment::on(servers, &own, &clients, &[]).await;

    env.create("billing", Create { keep: Some(0), ..shards(2) }).await;
    assert_eq!(env.admin.stream("orders").await.unwrap().settings.min_replicas, 1);
    let sender = TestProducer::start(&env.client).await;
    sender.send(0..100).await;
    env.scale("orders", 3).await;
    sender.send(100..200).await;
    assert!(env.shards().await.iter().all(|shard| shard.memory_bytes.is_some()));
    env.admin.add_user("reader", "a long password", &["READ"]).await.unwrap();
    let token = env.admin.login("reader", "a long password").await.unwrap().access_token;
    let mut peek = env.command("stream peek orders --since 1h --follow --max 200");
    peek.env("RSC_TOKEN", token);
    assert_eq!(feed(peek, "").await.ok().lines().count(), 200);
    let reader = TestConsumer::start(&env.client, "billing");
    reader.until_handled(0..200).await;
    env.until_length(0).await;
    reader.stop().await;
    dead_letter_and_seek(&env, &sender).await;
    env.rscctl("doctor").await.ok();
    env.admin.delete_stream("orders", Change::default()).await.unwrap();
    env.create("billing", shards(1)).await;
    for server in env.servers.all() {
        let denied: Vec<rsc_redis::Value> = server.call(&["ACL", "LOG"]).await.unwrap();
        assert_eq!(denied, []);
    }

    let error = env.admin.create_stream("payments", shards(1)).await.unwrap_err().to_string();
    assert!(error.contains("ACL") && error.contains("payments"), "{error}");
}

#[tokio::test]
async fn tls_with_a_private_authority_reaches_the_coordinator_the_sdk_and_rscctl() {
    let (ours, other, port) =
        (Authority::new().unwrap(), Authority::new().unwrap(), Port::reserve().unwrap());
    let args = ours.redis_args(port.number());
    let args = Vec::from_iter(args.iter().map(String::as_str).chain(["--tls-auth-clients", "no"]));
    let servers = Servers::start(Kind::Standalone, 0, &args).await;
    add_documented_users(&servers).await;
    let url = format!("rediss://{}", port.address());
    let [own, clients] = ["rsc-coordinator:PASSWORD", "rsc-client:PASSWORD"].map(|it| as_user(&url, it));
    let env = Environment::on(servers, &own, &clients, &["--redis-ca", &ours.ca]).await;
    env.create("billing", shards(1)).await;

    let builder = Client::builder(env.coordinators.url()).token(env.coordinators.token()).redis(&clients);
    TestProducer::start(&builder.clone().redis_ca(&ours.ca).connect().await.unwrap()).await.send(0..1).await;
    let error = builder.redis_ca(&other.ca).connect().await.unwrap().producer("orders").await.unwrap_err();
    assert!(matches!(&error, Error::RedisRefused(cause) if cause.contains("TLS")), "{error}");

    let trusting = async |ca: &str, line: &str| {
        let mut command = env.command(line);
        command.env("RSC_REDIS_CA", ca);
        feed(command, "1\n").await
    };
    trusting(&ours.ca, "produce orders").await.ok();
    assert_eq!(trusting(&ours.ca, "consume orders --group billing --max 2").await.ok().lines().count(), 2);
    trusting(&ours.ca, "doctor").await.ok();
    assert!(trusting(&other.ca, "doctor").await.fails_with("1 problem").out.contains("RSC_REDIS_CA"));
    trusting("no-such.pem", "produce orders").await.fails_with("cannot read the CA file no-such.pem");
}

/// Records go through the servers behind `url`, which are trusted by way of its `ca` parameter.
async fn serves_records(servers: Servers, url: &str) {
    let env = Environment::on(servers, url, url, &[]).await;
    env.create("billing", shards(3)).await;
    TestProducer::start(&env.client).await.send(0..100).await;
    let reader = TestConsumer::start(&env.client, "billing");
    reader.until_handled(0..100).await;
    reader.stop().await;
}

#[tokio::test]
async fn a_cluster_is_reached_over_tls_from_one_node() {
    let (authority, servers) = (Authority::new().unwrap(), Servers::start(Kind::Cluster, 0, &[]).await);
    let ports = [(); 3].map(|()| Port::reserve().unwrap());
    for (server, port) in servers.all().iter().zip(&ports) {
        let settings = authority.redis_args(port.number());
        let settings = settings.iter().map(|word| word.trim_start_matches("--"));
        server.call::<()>(&Vec::from_iter(["CONFIG", "SET"].into_iter().chain(settings))).await.unwrap();
        // Redis 7.0 goes on naming its own plain port until an announced one changes.
        let port = port.number().to_string();
        for [name, value] in
            [["tls-auth-clients", "no"], ["tls-cluster", "yes"], ["cluster-announce-tls-port", &port]]
        {
            server.call::<()>(&["CONFIG", "SET", name, value]).await.unwrap();
        }
    }
    let announced = async || {
        let mut all = true;
        for server in servers.all() {
            let known: rsc_redis::Value = server.call(&["CLUSTER", "SHARDS"]).await.unwrap();
            let known = format!("{known:?}");
            all &= ports.iter().all(|port| known.contains(&format!("({})", port.number())));
        }
        all
    };
    eventually("the nodes to announce their TLS ports", announced).await;
    let url = format!("rediss://{}?ca={}", ports[0].address(), authority.ca);
    serves_records(servers, &url).await;
}

#[tokio::test]
async fn a_sentinel_and_its_primary_are_reached_over_tls_with_a_client_certificate() {
    let (authority, port) = (Authority::new().unwrap(), Port::reserve().unwrap());
    let args = authority.redis_args(port.number());
    let servers = Servers::start(Kind::Standalone, 0, &Vec::from_iter(args.iter().map(String::as_str))).await;
    let sentinel = Sentinel::start_tls(port.address(), &authority).await.unwrap();
    let Authority { ca, cert, key, .. } = &authority;
    let url = sentinel.url().replacen("redis", "rediss", 1) + &format!("&ca={ca}&cert={cert}&key={key}");
    serves_records(servers, &url).await;
}

async fn the_password_is_wrong(kind: Kind) {
    let servers = Servers::start(kind, 0, &[]).await;
    servers.run("ACL SETUSER app on >right-one ~* &* +@all").await;
    let [right, wrong] = ["app:right-one", "app:hunter2"].map(|login| as_user(&servers.url(), login));
    let env = Environment::on(servers, &right, &wrong, &[]).await;
    env.create("billing", shards(3)).await;

    let error = env.client.producer("orders").await.unwrap_err();
    assert!(error.to_string().contains("password") && !error.is_retryable(), "{error}");
    let refused = "refused the user or password";
    for (line, cause) in
        [("produce orders", refused), ("consume orders --group billing", refused), ("doctor", "1 problem")]
    {
        let ended = env.rscctl(line).await.fails_with(cause);
        let said = ended.out + &ended.err;
        assert!(said.contains(refused) && !said.contains("hunter2"), "{said}");
    }

    // Now the coordinator's is wrong too.
    let (began, before) = (std::time::Instant::now(), env.servers.total("total_connections_received").await);
    env.servers.run("ACL SETUSER app resetpass >rotated").await;
    env.servers.run("CLIENT KILL USER app").await;
    let health = env.until_problem(&["`orders`", "refused the user or password"]).await;
    assert_eq!(health.status, Condition::Degraded);
    env.until_problem(&["refused the user or password"]).await;
    let tries = env.servers.total("total_connections_received").await - before;
    assert!(tries < 50 * (1 + began.elapsed().as_secs()), "{tries} connections in {:?}", began.elapsed());
    assert!(!format!("{health:?}{}", env.coordinators.node(1).log()).contains("right-one"));

    env.servers.run("ACL SETUSER app >right-one").await;
    env.until_healthy().await;
}
