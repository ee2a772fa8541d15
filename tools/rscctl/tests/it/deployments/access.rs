//! TLS, ACL users and wrong passwords.

use rsc::api::{Change, Condition, Create};
use rsc::{Client, Error};
use rsc_testkit::{Authority, Port, eventually};

use super::site::{Kind, Servers, Site, on_both, shards};
use super::traffic::{Reader, Sender};
use crate::world::feed;

on_both!(the_documented_acls_are_enough, the_password_is_wrong);

async fn add_documented_users(servers: &Servers) {
    let rules = include_str!("../../../../../docs/redis.md").split("ACL SETUSER").skip(1);
    for rule in rules.filter_map(|rest| rest.split("```").next()) {
        servers.run(&format!("ACL SETUSER {rule}")).await;
    }
}

fn as_user(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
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
