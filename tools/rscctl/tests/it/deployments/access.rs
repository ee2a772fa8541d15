//! TLS, ACL users and wrong passwords.

use rsc::api::{Change, Condition, Create};
use rsc::{Client, Error};
use rsc_testkit::{Authority, Port, Sentinel, eventually};

use super::site::{Kind, Servers, Site, on_both, shards};
use super::traffic::{Reader, Sender, record};
use crate::world::feed;

on_both!(the_documented_acls_are_enough, the_password_is_wrong);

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
async fn give_up_and_steer(site: &Site, sender: &Sender) {
    site.rscctl("stream update orders --keep 100").await.ok();
    sender.send(200..203).await;
    site.rscctl("consume orders -g billing --exec false --max-attempts 2 --idle-exit 300ms").await.ok();
    let listed = site.rscctl("dlq list orders billing --json").await.json();
    let [first, _, _] = &listed["letters"].as_array().unwrap()[..] else { panic!("{listed}") };
    for action in ["show", "purge --yes"] {
        site.rscctl(&format!("dlq {action} orders billing {}", first["id"].as_str().unwrap())).await.ok();
    }
    site.rscctl("dlq redrive orders billing --all --yes").await.ok();
    assert_eq!(site.lag("billing").await, Some(2));

    let receipt = sender.producer.send_record(record(203)).await.unwrap();
    site.rscctl("group seek orders billing --time 1h --dry-run").await.ok();
    site.rscctl("group seek orders billing --earliest --yes").await.ok();
    let skip = format!("group skip orders billing --shard {} --id {} --yes", receipt.shard, receipt.id);
    assert!(site.rscctl(&skip).await.ok().contains("It is dead letter"));
}

async fn the_documented_acls_are_enough(kind: Kind) {
    let servers = Servers::start(kind, 1, &[]).await;
    add_documented_users(&servers).await;
    let [own, clients] =
        ["rsc-coordinator:PASSWORD", "rsc-client:PASSWORD"].map(|it| as_user(&servers.url(), it));
    let site = Site::on(servers, &own, &clients, &[]).await;

    site.create("billing", Create { keep: Some(0), ..shards(2) }).await;
    assert_eq!(site.admin.stream("orders").await.unwrap().settings.min_replicas, 1);
    let sender = Sender::start(&site.client).await;
    sender.send(0..100).await;
    site.scale("orders", 3).await;
    sender.send(100..200).await;
    assert!(site.shards().await.iter().all(|shard| shard.memory_bytes.is_some()));
    let reader = Reader::start(&site.client, "billing");
    reader.until_handled(0..200).await;
    site.until_length(0).await;
    reader.stop().await;
    give_up_and_steer(&site, &sender).await;
    site.rscctl("doctor").await.ok();
    site.admin.delete_stream("orders", Change::default()).await.unwrap();
    site.create("billing", shards(1)).await;
    for server in site.servers.all() {
        let denied: Vec<rsc_shard::connection::Value> = server.call(&["ACL", "LOG"]).await.unwrap();
        assert_eq!(denied, []);
    }

    let error = site.admin.create_stream("payments", shards(1)).await.unwrap_err().to_string();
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
    let site = Site::on(servers, &own, &clients, &["--redis-ca", &ours.ca]).await;
    site.create("billing", shards(1)).await;

    let builder = Client::builder(site.coordinators.url()).token(site.coordinators.token()).redis(&clients);
    Sender::start(&builder.clone().redis_ca(&ours.ca).connect().await.unwrap()).await.send(0..1).await;
    let error = builder.redis_ca(&other.ca).connect().await.unwrap().producer("orders").await.unwrap_err();
    assert!(matches!(&error, Error::RedisRefused(cause) if cause.contains("TLS")), "{error}");

    let trusting = async |ca: &str, line: &str| {
        let mut command = site.command(line);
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
    let site = Site::on(servers, url, url, &[]).await;
    site.create("billing", shards(3)).await;
    Sender::start(&site.client).await.send(0..100).await;
    let reader = Reader::start(&site.client, "billing");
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
            let known: rsc_shard::connection::Value = server.call(&["CLUSTER", "SHARDS"]).await.unwrap();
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
    let site = Site::on(servers, &right, &wrong, &[]).await;
    site.create("billing", shards(3)).await;

    let error = site.client.producer("orders").await.unwrap_err();
    assert!(error.to_string().contains("password") && !error.is_retryable(), "{error}");
    for line in ["produce orders", "consume orders --group billing", "doctor"] {
        let ended = site.rscctl(line).await.fails_with("");
        let said = ended.out + &ended.err;
        assert!(said.contains("refused the user or password") && !said.contains("hunter2"), "{said}");
    }

    // Now the coordinator's is wrong too.
    let (began, before) = (std::time::Instant::now(), site.servers.total("total_connections_received").await);
    site.servers.run("ACL SETUSER app resetpass >rotated").await;
    site.servers.run("CLIENT KILL USER app").await;
    let health = site.until_problem(&["`orders`", "refused the user or password"]).await;
    assert_eq!(health.status, Condition::Degraded);
    site.until_problem(&["refused the user or password"]).await;
    let tries = site.servers.total("total_connections_received").await - before;
    assert!(tries < 50 * (1 + began.elapsed().as_secs()), "{tries} connections in {:?}", began.elapsed());
    assert!(!format!("{health:?}{}", site.coordinators.node(1).log()).contains("right-one"));

    site.servers.run("ACL SETUSER app >right-one").await;
    eventually("good health", async || site.health().await.status == Condition::Up).await;
}
