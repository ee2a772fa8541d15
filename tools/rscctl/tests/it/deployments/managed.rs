//! Redis as managed services offer it.

use rsc::Client;
use rsc_testkit::{Redis, Sandbox};
use rsc_toolkit::Toolkit;
use serde_json::json;

use super::environment::{Environment, Kind, Servers, shards};
use super::traffic::{TestConsumer, TestProducer};
use crate::world::feed;

/// An export with one commit for each of so many aggregates.
fn export(aggregates: u32) -> String {
    let line = |n| {
        let id = format!("00000000-0000-4000-8000-{n:012}");
        let event = json!({"id": id, "type": "Opened", "time": "2026-03-01T09:30:00Z", "payload": "{}"});
        format!("{}\n", json!({"aggregate": format!("a{n}"), "version": 1, "events": [event]}))
    };
    (0..aggregates).map(line).collect()
}

/// Uses streams through a reshard, the event store, the toolkit and the commands that look at them.
async fn use_everything(env: &Environment) {
    env.create("billing", shards(3)).await;
    let (sender, reader) =
        (TestProducer::start(&env.client).await, TestConsumer::start(&env.client, "billing"));
    sender.send(0..50).await;
    env.scale("orders", 5).await;
    sender.send(50..100).await;
    reader.until_handled(0..100).await;
    reader.stop().await;

    env.rscctl("category create bank --shards 2").await.ok();
    let imported = env.feed("category import bank --json", export(200)).await.json();
    assert_eq!(imported["commits"], 200);
    assert_eq!(env.rscctl("category export bank").await.ok().lines().count(), 202);

    let toolkit = Toolkit::new(&env.client, "shop").unwrap();
    let minute = std::time::Duration::from_secs(60);
    assert_eq!(toolkit.value::<i64>("visits").idle_ttl(minute).await.unwrap().incr(2).await, Ok(2));
    let cache = toolkit.cache::<String, u32>("prices", minute).await.unwrap();
    cache.put("tea", &3).await.unwrap();
    cache.clear().await.unwrap();
    let double = toolkit.requests::<u32, u32>("double").await.unwrap().timeout(minute);
    let _service = double.serve(async |n| anyhow::Ok(2 * n)).await.unwrap();
    assert_eq!(double.one(&4).await, Ok(8));

    for line in
        ["stream describe orders", "category describe bank", "doctor", "stream delete orders --yes --force"]
    {
        env.rscctl(line).await.ok();
    }
}

#[tokio::test]
async fn a_sharded_database_behind_one_endpoint_calls_itself_standalone() {
    let cluster = Redis::builder().proxied().start_cluster(1, 0).await.unwrap();
    cluster.nodes()[0].proxy().replace_in_replies("mode\r\n$7\r\ncluster", "mode\r\n$10\r\nstandalone");
    let url = cluster.url();
    let env = Environment::on(Servers::Cluster(cluster), &url, &url, &[]).await;
    assert!(!env.client.redis().unwrap().topology().await.unwrap().is_cluster);
    use_everything(&env).await;
}

#[tokio::test]
async fn a_service_refuses_every_command_that_is_not_about_data() {
    let refused = "CONFIG CLIENT INFO WAIT ROLE MEMORY SCRIPT KEYS CLUSTER COMMAND DEBUG SSUBSCRIBE SPUBLISH";
    let args = refused.split(' ').flat_map(|command| ["--rename-command", command, ""]);
    let server = Redis::builder().args(args).start().await.unwrap();
    let url = server.url();
    use_everything(&Environment::on(Servers::Standalone(vec![server]), &url, &url, &[]).await).await;
}

#[tokio::test]
async fn the_password_is_rotated_and_no_process_restarts() {
    let (servers, secrets) = (Servers::start(Kind::Standalone, 0, &[]).await, Sandbox::new().unwrap());
    servers.run("ACL SETUSER app on >first-secret ~* &* +@all").await;
    let file = secrets.path().join("password").display().to_string();
    std::fs::write(&file, "first-secret\n").unwrap();
    let url = servers.url().replace("://", "://app@");
    let env = Environment::on(servers, &url, &url, &["--redis-password-file", &file]).await;
    env.create("billing", shards(2)).await;
    let client = Client::builder(env.coordinators.url()).token(env.coordinators.token()).redis(&url);
    let client = client.redis_password_file(&file).connect().await.unwrap();
    let (sender, reader) = (TestProducer::start(&client).await, TestConsumer::start(&client, "billing"));
    sender.send(0..10).await;
    reader.until_handled(0..10).await;

    // Redis changes first, and the file only once everyone has been refused.
    env.servers.run("ACL SETUSER app resetpass >second-secret").await;
    env.servers.run("CLIENT KILL USER app").await;
    let update = async {
        let health = env.until_problem(&["refused the user or password", "password file"]).await;
        std::fs::write(&file, "second-secret\n").unwrap();
        format!("{health:?}")
    };
    let ((), health) = tokio::join!(sender.send(10..20), update);
    reader.until_handled(0..20).await;
    reader.stop().await;
    env.until_healthy().await;
    assert!(!(health + &env.coordinators.node(1).log()).contains("-secret"));

    for line in ["produce orders", "events publish -n shop news tick"] {
        let mut command = env.command(line);
        command.env("RSC_REDIS_PASSWORD_FILE", &file);
        feed(command, "1\n").await.ok();
    }
}

#[tokio::test]
async fn under_allkeys_lru_a_category_takes_no_appends_and_can_be_exported() {
    let env = Environment::start(Kind::Standalone, 0).await;
    env.rscctl("category create bank --shards 1").await.ok();
    env.feed("category import bank", export(1)).await.ok();
    env.servers.run("CONFIG SET maxmemory-policy allkeys-lru").await;
    for line in ["category append bank a0 --type Closed", "category create other"] {
        env.rscctl(line).await.fails_with("maxmemory-policy allkeys-lru");
    }
    assert_eq!(env.rscctl("category export bank").await.ok().lines().count(), 3);
}
