//! `demo` and `dev`, which bring their own cluster.

use nix::sys::signal::Signal;
use rsc_testkit::{Sandbox, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

use crate::world::{feed, numbered, rscctl, signal, wait_for};

/// Whether nothing listens at any URL in `text`, and the run has no directory left.
async fn is_gone(sandbox: &Sandbox, text: &str) -> bool {
    let addresses: Vec<_> = text.split([' ', ',', '\n']).filter_map(|word| word.split_once("://")).collect();
    assert!(addresses.len() >= 4, "{text}");
    for (_, address) in addresses {
        if TcpStream::connect(address).await.is_ok() {
            return false;
        }
    }
    sandbox.path().read_dir().unwrap().all(|entry| !entry.unwrap().path().is_dir())
}

async fn demo(sandbox: &Sandbox, input: &str, options: &str) -> crate::world::Finished {
    std::fs::write(sandbox.path().join("in.jsonl"), input).unwrap();
    feed(rscctl(sandbox, &format!("demo in.jsonl --key-field k {options}")), "").await
}

#[tokio::test]
async fn the_demo_passes_on_a_file_with_equal_lines_and_leaves_nothing() {
    let sandbox = Sandbox::new().unwrap();
    let ended = demo(&sandbox, &numbered(0..80).repeat(2), "--json").await;
    let narration = ended.err.clone();
    let result = ended.json();
    let checks = result["checks"].as_array().unwrap().iter().filter(|check| check["held"] == true);
    let expected = [
        "scale-out",
        "scale-in",
        "kill-leader",
        "kill-consumer",
        "no-loss",
        "stored-once",
        "key-order",
        "intact",
        "elastic-drain",
        "key-isolation",
    ];
    assert!(checks.map(|check| &check["name"]).eq(expected), "{result}");
    assert_eq!(result["records"], 160);
    assert!(is_gone(&sandbox, &narration).await);
}

#[tokio::test]
async fn the_demo_works_with_a_single_record() {
    let shown = demo(&Sandbox::new().unwrap(), "{\"k\":1}", "").await.ok();
    assert!(shown.contains("1 of 1 record handled"), "{shown}");
}

#[tokio::test]
async fn the_demo_refuses_a_bad_file_before_it_starts_anything() {
    let sandbox = Sandbox::new().unwrap();
    assert_eq!(demo(&sandbox, "{\"k\":1}\n\n{\"k\":null}\n", "").await.fails_with("line 3").out, "");
    demo(&sandbox, "\n", "").await.fails_with("no record");
}

#[tokio::test]
async fn without_redis_the_error_says_how_to_get_it() {
    let sandbox = Sandbox::new().unwrap();
    let mut command = rscctl(&sandbox, "dev");
    command.env("RSC_REDIS_SERVER", sandbox.path().join("missing"));
    feed(command, "").await.fails_with("apt-get install redis-server");
}

#[tokio::test]
async fn an_interrupted_demo_fails_and_leaves_nothing() {
    let sandbox = Sandbox::new().unwrap();
    let mut child = rscctl(&sandbox, "demo").spawn().unwrap();
    let (mut stdout, mut shown) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    while !shown.contains("Sending") {
        assert_ne!(stdout.read_line(&mut shown).await.unwrap(), 0, "{shown}");
    }
    signal(&child, Signal::SIGINT);
    wait_for(child).await.fails_with("interrupted");
    assert!(is_gone(&sandbox, &shown).await);
}

#[tokio::test]
async fn dev_prints_variables_that_work_and_leaves_nothing_however_it_ends() {
    let endings = [(Signal::SIGTERM, Some(0)), (Signal::SIGKILL, None)];
    for (line, (ending, code)) in
        ["dev", "dev --processes"].into_iter().flat_map(|it| endings.map(|end| (it, end)))
    {
        let sandbox = Sandbox::new().unwrap();
        let mut dev = rscctl(&sandbox, line).spawn().unwrap();
        let (mut stdout, mut exports) = (BufReader::new(dev.stdout.take().unwrap()), String::new());
        for _ in 0..3 {
            stdout.read_line(&mut exports).await.unwrap();
        }
        for line in ["stream create s --shards 1", "produce s"] {
            let mut command = rscctl(&sandbox, line);
            command.envs(
                exports.lines().map(|line| line.strip_prefix("export ").unwrap().split_once('=').unwrap()),
            );
            feed(command, "hello\n").await.ok();
        }
        signal(&dev, ending);
        assert_eq!(wait_for(dev).await.code, code);
        eventually("the cluster to go", async || is_gone(&sandbox, &exports).await).await;
    }
}

#[tokio::test]
async fn dev_gives_a_fixture_its_addresses_in_one_line_of_json() {
    let sandbox = Sandbox::new().unwrap();
    let mut dev = rscctl(&sandbox, "dev --json").spawn().unwrap();
    let (mut stdout, mut line) = (BufReader::new(dev.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).await.unwrap();
    let variables: std::collections::BTreeMap<String, String> = serde_json::from_str(&line).unwrap();
    assert!(variables.keys().eq(["RSC_REDIS", "RSC_TOKEN", "RSC_URL"]), "{line}");
    let mut create = rscctl(&sandbox, "stream create s --shards 1");
    create.envs(&variables);
    feed(create, "").await.ok();
    signal(&dev, Signal::SIGINT);
    assert_eq!(wait_for(dev).await.code, Some(0));
}
