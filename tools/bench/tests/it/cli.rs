//! What the program does around a scenario: a user's own cluster, and the files that it writes.

use std::process::Command;

use rsc::Client;
use rsc::api::Create;
use rsc_testkit::{Coordinators, Redis, Sandbox, eventually};

use crate::{bench, smoke};

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_users_own_cluster_is_left_as_it_was_found_also_after_an_interrupt() {
    let redis = Redis::start().await.unwrap();
    let cluster =
        Coordinators::builder(1, &redis.url()).program([env!("CARGO_BIN_EXE_rsc-bench"), "coordinator"]);
    let cluster = cluster.start().await.unwrap();
    let client = Client::builder(cluster.url()).token(cluster.token()).redis(redis.url());
    let client = client.connect().await.unwrap();
    // Named as another run's would be.
    let theirs = "rsc-bench-000000000000-0";
    let one_shard = Create { initial_shard_count: Some(1), ..Create::default() };
    client.admin().create_stream(theirs, one_shard).await.unwrap();
    client.producer(theirs).await.unwrap().send("key", "kept").await.unwrap();
    let streams = async || {
        redis
            .call::<(String, Vec<String>)>(&["SCAN", "0", "COUNT", "100000", "TYPE", "stream"])
            .await
            .unwrap()
            .1
    };
    let aimed = |args: &[&str]| {
        let mut command = bench();
        command.args(args).arg("--own-cluster");
        command.env("RSC_URL", cluster.url()).env("RSC_TOKEN", cluster.token()).env("RSC_REDIS", redis.url());
        command
    };

    assert!(refusal(&mut aimed(&["memory"])).contains("only on a throwaway cluster"));
    redis.call::<()>(&["CONFIG", "SET", "maxmemory", "30mb"]).await.unwrap();
    assert!(refusal(&mut aimed(&["produce", "--scale", "4"])).contains("left below its maxmemory"));
    let sandbox = Sandbox::new().unwrap();
    let whole = sandbox.spawn("whole", aimed(&["end-to-end", "--tiny"])).unwrap();
    assert!(whole.wait().await.unwrap().success(), "{}", whole.log());
    assert!(redis.call::<String>(&["INFO", "commandstats"]).await.unwrap().contains("cmdstat_xreadgroup"));
    eventually("its streams to be gone", async || streams().await.len() == 1).await;

    let interrupted = sandbox.spawn("cut", aimed(&["idle", "--tiny", "--rounds", "1000"])).unwrap();
    eventually("the streams of both sides", async || streams().await.len() == 9).await;
    assert_eq!(interrupted.interrupt().await.unwrap().code(), Some(1));
    assert!(interrupted.log().contains("interrupted"), "{}", interrupted.log());
    eventually("its streams to be gone", async || streams().await.len() == 1).await;
    assert_eq!(client.admin().streams().await.unwrap().len(), 1);
    assert_eq!(redis.call::<u64>(&["XLEN", &format!("{theirs}:0")]).await.unwrap(), 1);
}

#[test]
fn results_replace_only_the_marked_part_of_a_page() {
    let sandbox = Sandbox::new().unwrap();
    let (page, plot) = (sandbox.path().join("page.md"), sandbox.path().join("plot.svg"));
    let mut command = bench();
    command.args(["End-To-End", "--tiny", "--markdown"]).arg(&page).arg("--plot").arg(&plot);

    std::fs::write(&page, "# Mine\n").unwrap();
    assert!(refusal(&mut command).contains("has no `<!-- results -->`"));
    assert_eq!(std::fs::read_to_string(&page).unwrap(), "# Mine\n");

    std::fs::write(&page, "# Mine\n<!-- results -->\nstale\n<!-- /results -->\nThe end\n").unwrap();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = std::fs::read_to_string(&page).unwrap();
    assert!(text.starts_with("# Mine\n<!-- results -->\n") && text.ends_with("<!-- /results -->\nThe end\n"));
    assert!(text.contains("| `end-to-end` | End to end | ") && !text.contains("stale"), "{text}");
    assert!(std::fs::read_to_string(&plot).unwrap().contains("End to end"));
}

#[test]
fn it_runs_with_no_coordinator_beside_it() {
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_rsc-bench"));
    let directory = tempfile::tempdir_in(program.parent().unwrap()).unwrap();
    let alone = directory.path().join("rsc-bench");
    std::fs::hard_link(program, &alone).unwrap();
    smoke(Command::new(alone), "storage", "plain");
}

#[test]
fn a_missing_peer_says_how_to_install_it() {
    let empty = Sandbox::new().unwrap();
    for peer in ["kafka", "nats"] {
        let error = refusal(bench().args([peer, "--tiny"]).env("XDG_CACHE_HOME", empty.path()));
        assert!(error.contains(&format!("`tools/setup/{peer}`")), "{error}");
    }
}

#[test]
fn storage_takes_a_file_of_records_and_names_a_bad_line() {
    let sandbox = Sandbox::new().unwrap();
    let file = sandbox.path().join("orders.jsonl");
    let with = |text: &str| {
        std::fs::write(&file, text).unwrap();
        let mut command = bench();
        command.arg("--records").arg(&file).args(["--key-field", "id"]);
        command
    };
    let line = smoke(with("{\"id\":1}\n\n{\"id\":\"b\"}\n"), "storage", "packed");
    assert_eq!(line["comparisons"][0]["measure"], "Redis's memory for 2 records of `orders.jsonl`");

    for (text, cause) in [("{\"id\":1}\n{}", "line 2 of"), ("{", "is not JSON"), ("\n", "has no records")] {
        let error = refusal(with(text).arg("storage"));
        assert!(error.contains(cause), "{error}");
    }
}
