//! What a program that has set no `tracing` subscriber shows on standard error.

use std::time::Duration;

use rsc::api::Create;
use rsc::{Client, Record};
use rsc_testkit::{Sandbox, eventually};

use crate::world::{Kind, World, plain};

/// The program of the test below, which starts it as a process of its own.
#[tokio::test]
#[ignore = "it is not a test by itself"]
async fn program() {
    let Ok(client) = Client::from_env().await else { return };
    let orders = client.producer("orders").await.unwrap();
    orders.send("k", "not JSON").await.unwrap();
    orders.enqueue(Record::new("the shard is full")).await.unwrap();
    let consumer = client
        .consumer("orders", "billing")
        .retry_backoff(Duration::from_millis(1), Duration::from_millis(5));
    let handler = |message: rsc::Message| async move {
        message.json::<u32>().map(drop).map_err(|error| format!("{error}\nforged \u{1b}[2J"))
    };
    consumer.run(handler).await.unwrap();
}

#[tokio::test]
async fn a_failing_handler_and_a_stalled_producer_are_seen_without_a_subscriber() {
    let world = World::start(Kind::Standalone, 1).await;
    world.admin.create_group("orders", "billing", Create { max_len: Some(1), ..plain(1) }).await.unwrap();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "warnings::program"]);
    command.env("RSC_URL", world.coordinators.url()).env("RSC_TOKEN", world.coordinators.token());
    command.env("RSC_REDIS", world.servers()[0].url());
    let (started, program) =
        (std::time::Instant::now(), Sandbox::new().unwrap().spawn("program", command).unwrap());
    eventually("the producer's warning", async || program.log().contains("is full of unread records")).await;

    let log = program.log();
    let failures =
        Vec::from_iter(log.lines().filter(|line| line.starts_with("rsc WARN: the handler failed")));
    assert!((1..=1 + started.elapsed().as_secs() as usize / 5).contains(&failures.len()), "{log}");
    for part in ["group=billing shard=orders:0 id=", "attempt=1", "expected", r"\nforged \u{1b}[2J"] {
        assert!(failures[0].contains(part), "{part}: {log}");
    }
}
