//! `consume --exec` at the edges of a command's life, its pipes and its limits.

use std::path::Path;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rsc_testkit::{eventually, eventually_some};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::world::{Finished, RSCCTL, USAGE, World, connect, feed, signal, wait_for};

/// One failure makes a dead letter, so no test can pass by retrying.
const CONSUME: &str = "consume s -g g --idle-exit 300ms --max-attempts 1";

fn exec(world: &World, options: &str, script: &str) -> Command {
    let mut command = world.command(&format!("{CONSUME} {options}"));
    command.args(["--exec", script]);
    command
}

/// `inner`, started by a shell that runs `prelude` first. The prelude may end with a program that starts it.
fn after(prelude: &str, inner: &Command) -> Command {
    let (inner, mut outer) = (inner.as_std(), Command::new("bash"));
    outer.args(["-c", &format!("{prelude} \"$@\""), "bash", RSCCTL]).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(inner.get_current_dir().unwrap()).kill_on_drop(true);
    outer.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    outer.stderr(std::process::Stdio::piped());
    outer
}

async fn run(command: Command) -> Finished {
    feed(command, "").await
}

async fn with_lines(lines: &str) -> World {
    let world = World::with_stream("--shards 1").await;
    world.feed("produce s", lines).await.ok();
    world
}

async fn lag_and_letters(world: &World) -> Value {
    let group = world.group().await;
    let letters = group["shards"].as_array().unwrap().iter().map(|it| it["deadLetters"].as_u64().unwrap());
    json!([group["totalLag"], letters.sum::<u64>()])
}

/// The process id that a command wrote to a file, which is then removed.
async fn take_pid(path: &Path) -> Pid {
    let read = async || std::fs::read_to_string(path).ok()?.strip_suffix('\n')?.parse().ok();
    let pid = eventually_some("the command to start", read).await;
    std::fs::remove_file(path).unwrap();
    Pid::from_raw(pid)
}

fn runs(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_reader_that_goes_away_ends_the_consumer_and_makes_no_dead_letter() {
    let world = with_lines("a\nb\nc\n").await;
    let script = "cat; echo; until [ -e gone -o ! -d $PWD ]; do sleep 0.05; done";
    let mut child = exec(&world, "", script).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(first.unwrap(), "a");
    std::fs::write(world.path("gone"), "").unwrap();
    let ended = wait_for(child).await;
    assert_eq!((ended.code, ended.err.as_str()), (Some(141), ""));
    assert_eq!(lag_and_letters(&world).await, json!([2, 0]));

    // The first never ends by itself, and the second hides that its output went nowhere.
    for script in ["yes", "cat; true"] {
        let ended = run(after("exec >/dev/full; exec", &exec(&world, "", script))).await;
        ended.fails_with("cannot write to standard output");
    }
    run(after("ulimit -f 1; exec >out; exec", &exec(&world, "", "yes"))).await.fails_with("File too large");
    assert_eq!(lag_and_letters(&world).await, json!([2, 0]));
}

#[tokio::test]
async fn more_commands_than_the_limit_on_open_files_allows_all_succeed() {
    let world = World::with_stream("--shards 16").await;
    for (limits, seen) in [("ulimit -Sn 64", 64), ("ulimit -n 96", 96)] {
        world.feed("produce s", "x\n".repeat(64)).await.ok();
        let command = exec(&world, "--parallelism 32", "sleep 0.3; ulimit -Sn");
        let ended = run(after(&format!("{limits}; exec"), &command)).await;
        assert_eq!(ended.err.contains("wait their turn"), seen == 96, "{ended:?}");
        assert_eq!(ended.ok(), format!("{seen}\n").repeat(64));
    }
    assert_eq!(lag_and_letters(&world).await, json!([0, 0]));
}

#[tokio::test]
async fn a_shell_that_gets_no_process_is_run_again_and_blames_no_record() {
    let world = with_lines("a\nb\n").await;
    // The limit on processes does not bind root, so the command says what dash would.
    let short = "{ echo 'sh: 1: Cannot fork' >&2; exit 2; }";
    run(exec(&world, "", short)).await.fails_with("--exec cannot be run: sh: 1: Cannot fork");
    assert_eq!(lag_and_letters(&world).await, json!([2, 0]));
    let at_first = format!("mkdir tried 2>/dev/null && {short}; cat");
    assert_eq!(run(exec(&world, "", &at_first)).await.ok(), "ab");
    assert_eq!(lag_and_letters(&world).await, json!([0, 0]));

    world.feed("produce s", "sh: 1: Cannot fork").await.ok();
    run(exec(&world, "", "cat >&2; exit 2")).await.ok();
    assert_eq!(lag_and_letters(&world).await, json!([0, 1]));
}

#[tokio::test]
async fn a_command_that_cannot_be_run_touches_no_record() {
    let world = with_lines("a\nb\n").await;
    run(exec(&world, "", " ")).await.exits_with(USAGE, "empty");
    for (script, cause) in [("echo 'open", "cannot be run"), ("/dev/null", "exit status: 126")] {
        run(exec(&world, "", script)).await.fails_with(cause);
    }
    let mut without_shell = exec(&world, "", "true");
    without_shell.env("PATH", world.path("nowhere"));
    run(without_shell).await.fails_with("cannot start sh");
    assert_eq!(lag_and_letters(&world).await, json!([2, 0]));
}

#[tokio::test]
async fn a_record_without_the_field_is_not_acknowledged() {
    let world = World::with_stream("--shards 1").await;
    world.redis.call::<()>(&["XADD", "s:0", "*", "body", "hello"]).await.unwrap();
    let ended = run(exec(&world, "", "cat")).await;
    ended.fails_with("no field \"payload\" (its fields: \"body\")").fails_with("--field");
    assert_eq!(lag_and_letters(&world).await, json!([1, 0]));
    assert_eq!(run(exec(&world, "--field body", "cat")).await.ok(), "hello");
}

#[tokio::test]
async fn a_key_that_the_environment_cannot_hold_comes_in_a_file() {
    let world = World::with_stream("--shards 1").await;
    let keys = ["a\0b".to_owned(), "k".repeat(200_000), "plain".to_owned()];
    let lines = String::from_iter(keys.iter().map(|key| format!("{}\n", json!({ "k": key }))));
    world.feed("produce s --key-field k", lines).await.ok();
    let script = r#"if [ "$RSC_KEY_FILE" ]; then cat "$RSC_KEY_FILE"; fi; echo "${RSC_KEY-}""#;
    let ended = run(exec(&world, "", script)).await;
    assert_eq!(ended.err.matches("RSC_KEY_FILE").count(), 2);
    assert!(ended.ok().lines().eq(&keys));
}

#[tokio::test]
async fn large_records_and_outputs_pass_whole_and_unmixed_whether_or_not_they_are_read() {
    let lines = Vec::from_iter(["a", "b", "c", "d"].map(|it| it.repeat(1 << 20)));
    let world = with_lines(&lines.join("\n")).await;
    world.run("group create s h").await.ok();
    let ended = run(exec(&world, "--parallelism 4", "seq 20000 >&2; cat; echo")).await;
    assert_eq!(ended.err.lines().filter(|line| line.parse::<u32>().is_ok()).count(), 80_000);
    let mut printed = Vec::from_iter(ended.ok().lines().map(String::from));
    printed.sort();
    assert!(printed == lines);

    let ignoring = world.command("consume s -g h --idle-exit 300ms --max-attempts 1 --exec true");
    // A parent that ignores SIGCHLD hands that down.
    run(after("trap '' CHLD; exec", &ignoring)).await.ok();
    assert_eq!(world.run("group describe s h --json").await.json()["totalLag"], 0);
    assert_eq!(world.run("dlq list s h --json").await.json()["letters"], json!([]));
}

#[tokio::test]
async fn a_background_process_that_keeps_the_pipes_holds_no_record_back() {
    let world = with_lines(&"x".repeat(1 << 20)).await;
    let script =
        "exec 3<&0; { until [ -e go -o ! -d $PWD ]; do sleep 0.05; done; echo late; } <&3 & echo early";
    let mut child = world.command("consume s -g g --exec").arg(script).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "early");
    eventually("the acknowledgement", async || world.group().await["totalLag"] == 0).await;
    std::fs::write(world.path("go"), "").unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "late");
    signal(&child, Signal::SIGTERM);
    wait_for(child).await.ok();
}

#[tokio::test]
async fn a_signal_to_every_process_of_the_service_makes_no_dead_letter() {
    let world = with_lines("a\n").await;
    let child = exec(&world, "", "echo $$ >pid; sleep 60").spawn().unwrap();
    let shell = take_pid(&world.path("pid")).await;
    killpg(shell, Signal::SIGTERM).unwrap();
    signal(&child, Signal::SIGTERM);
    wait_for(child).await.ok();
    assert_eq!(lag_and_letters(&world).await, json!([1, 0]));
}

#[tokio::test]
async fn a_hang_up_lets_the_record_in_hand_finish_unless_it_is_ignored() {
    let world = with_lines("a\nb\nc\n").await;
    let script = "echo $$ >pid; until rm go 2>/dev/null || [ ! -d $PWD ]; do sleep 0.05; done; cat";
    for (prelude, handled) in [("exec env --default-signal=HUP", "a"), ("exec nohup", "bc")] {
        let child = after(prelude, &exec(&world, "", script)).spawn().unwrap();
        for _ in handled.chars() {
            take_pid(&world.path("pid")).await;
            signal(&child, Signal::SIGHUP);
            if handled == "a" {
                // The signal has no visible effect until the command ends, so there is no condition to wait on.
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
            std::fs::write(world.path("go"), "").unwrap();
        }
        assert_eq!(wait_for(child).await.ok(), handled);
    }
}

#[tokio::test]
async fn a_lost_shard_or_a_second_signal_ends_all_that_the_command_started() {
    let world = with_lines("a\n").await;
    let script = "trap '' TERM; sleep 180 & echo $! >pid; wait";
    let child = world.command("consume s -g g --member-id m --exec").arg(script).spawn().unwrap();
    let first = take_pid(&world.path("pid")).await;
    world.run("group evict s g m --yes").await.ok();
    eventually("the lost shard's command to end", async || !runs(first)).await;

    let second = take_pid(&world.path("pid")).await;
    assert!(kill(second, None).is_ok());
    signal(&child, Signal::SIGTERM);
    signal(&child, Signal::SIGINT);
    wait_for(child).await.fails_with("the group will get them again");
    eventually("the last command to end", async || !runs(second)).await;
}

#[tokio::test]
async fn a_command_gets_its_records_sequence_and_trace_context() {
    let world = with_lines("a\n").await;
    let traced = rsc::Record::new("b").with_field("traceparent", "00-theirs");
    let client = connect(&world.coordinators, &world.redis.url()).await;
    client.producer("s").await.unwrap().send_record(traced).await.unwrap();
    let mut command = exec(&world, "", "echo $RSC_SEQUENCE $TRACEPARENT");
    command.env("TRACEPARENT", "00-ours");
    let out = run(command).await.ok();
    let [first, "00-ours", second, "00-theirs"] = Vec::from_iter(out.split_whitespace())[..] else {
        panic!("{out}")
    };
    assert!(first.len() == rsc::Sequence::DIGITS && first < second, "{out}");
}
