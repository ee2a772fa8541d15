//! `consume --exec`, `dlq`, and the commands that move a group.

use crate::world::{World, feed, numbers};

impl World {
    async fn exec(&self, options: &str, script: &str) -> crate::world::Finished {
        let mut command = self.command(&format!("consume s -g g --member-id m --idle-exit 300ms {options}"));
        command.args(["--exec", script]);
        feed(command, "").await
    }

    async fn letters(&self) -> Vec<serde_json::Value> {
        self.run("dlq list s g --json").await.json()["letters"].as_array().unwrap().clone()
    }
}

#[tokio::test]
async fn records_that_fail_or_kill_the_consumer_become_letters_and_come_back() {
    let world = World::with_stream("--shards 2").await;
    world.produce(0..14).await;
    world.exec("--max-attempts 1", "no-such-command").await.fails_with("no-such-command");
    assert_eq!(world.letters().await.len(), 0);

    let script = r#"case $(cat) in *:3,*) exit 65;; *:5,*) echo "key $RSC_KEY" >&2; exit 1;; *:8,*) kill -9 $PPID;; esac"#;
    let mut crashes = 0;
    while world.exec("--max-attempts 2 --parallelism 4", script).await.code.is_none() {
        crashes += 1;
        assert!(crashes < 6, "the record is never given up");
    }
    let mut found = Vec::new();
    for letter in world.letters().await {
        let shown =
            world.run(&format!("dlq show s g {} --json", letter["id"].as_str().unwrap())).await.json();
        found.push(format!(
            "{} {}",
            shown["fields"]["payload"].as_str().unwrap(),
            shown["cause"].as_str().unwrap()
        ));
    }
    found.sort();
    assert_eq!(
        found,
        [r#"{"n":3,"k":3} HANDLER"#, r#"{"n":5,"k":5} ATTEMPT_LIMIT"#, r#"{"n":8,"k":1} ATTEMPT_LIMIT"#]
    );
    assert!(world.run("dlq list s g").await.ok().contains("exit status: 1: key 5"));
    assert!(world.run("dlq list s g --limit 1").await.err.contains("--after"));

    world.run("dlq redrive s g --all").await.fails_with("--yes");
    world.run("dlq redrive s g --all --yes").await.ok();
    let mut again = numbers(&world.drain().await);
    again.sort_unstable();
    assert_eq!(again, [3, 5, 8]);
}

#[tokio::test]
async fn a_group_is_moved_paused_and_skipped_only_with_consent() {
    let world = World::with_stream("--shards 1").await;
    world.produce(0..5).await;
    assert!(world.run("group seek s g --latest --dry-run").await.ok().contains("skipping 5 records"));
    world.run("group seek s g --latest").await.fails_with("--yes");
    world.run("group seek s g --time 2999-01-01T00:00:00Z").await.fails_with("future");
    world.run("group skip s g --yes").await.fails_with("--shard");
    world.run("group skip s g --shard 0 --reason odd --yes").await.ok();
    assert_eq!(numbers(&world.drain().await), [1, 2, 3, 4]);

    world.run("group pause s g").await.ok();
    let described = world.run("group describe s g").await.ok();
    assert!(described.contains("rscctl group resume s g") && described.contains("no member"), "{described}");
    world.run("group resume s g").await.ok();
    world.run("group seek s g --time 1h --yes").await.ok();
    let printed = world.run("consume s -g g --member-id m --static-member --batch-size 2 --max 5").await.ok();
    assert_eq!(numbers(&printed), [0, 1, 2, 3, 4]);
    assert_eq!(world.group().await["shards"][0]["owner"], "m");
    world.run("group evict s g m --yes").await.ok();
    world.run("group evict s g m --yes").await.fails_with("has no member");

    world.run("dlq purge s g 0:1-1 --yes").await.fails_with("does not have");
    assert!(world.run("dlq purge s g --all --yes").await.ok().contains("1 dead letter"));
    assert_eq!(world.letters().await.len(), 0);
}

#[tokio::test]
async fn redrive_all_sends_the_other_letters_and_names_the_one_that_it_cannot() {
    let world = World::with_stream("--shards 1").await;
    // Another program wrote this record, with more fields than a producer may send.
    let wide = [&["XADD", "s:0", "1-1"][..], &["x"; 2050]].concat();
    world.redis.call::<()>(&wide).await.unwrap();
    world.produce(0..3).await;
    for _ in 0..4 {
        world.run("group skip s g --shard 0 --yes").await.ok();
    }
    let stuck = world.letters().await[0]["id"].as_str().unwrap().to_owned();
    let ended = world.run("dlq redrive s g --all --yes").await;
    let ended = ended.fails_with(&format!("could not redrive 1 dead letter:\n  {stuck}: "));
    assert_eq!(ended.out, "Redrove 3 dead letters.\n");
    assert_eq!(numbers(&world.drain().await), [0, 1, 2]);
    assert_eq!(world.letters().await.len(), 1);
}
