//! A cluster for one test, and ways to run rscctl against it.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rsc::Client;
use rsc_testkit::{Coordinators, CoordinatorsBuilder, Redis, Sandbox};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub(crate) const RSCCTL: &str = env!("CARGO_BIN_EXE_rscctl");
/// The exit code for an invalid argument.
pub(crate) const USAGE: i32 = 2;
const EXIT_TIMEOUT: Duration = Duration::from_secs(120);

/// rscctl with no cluster, and with its home and temporary files in `sandbox`.
pub(crate) fn rscctl(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = Command::new(RSCCTL);
    command.args(line.split_whitespace()).current_dir(sandbox.path()).kill_on_drop(true);
    for name in [
        "RSC_URL",
        "RSC_TOKEN",
        "RSC_USERNAME",
        "RSC_PASSWORD",
        "RSC_CA_FILE",
        "RSC_REDIS",
        "RSC_REDIS_CA",
        "RSC_REDIS_PASSWORD_FILE",
        "RSC_LOG",
        "RSC_NAMESPACE",
    ] {
        command.env_remove(name);
    }
    command.env("XDG_CONFIG_HOME", sandbox.path()).env("TMPDIR", sandbox.path());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// rscctl, signed in to a cluster.
pub(crate) fn rscctl_for(sandbox: &Sandbox, cluster: &Coordinators, redis_url: &str, line: &str) -> Command {
    let mut command = rscctl(sandbox, line);
    command.env("RSC_URL", cluster.url()).env("RSC_TOKEN", cluster.token()).env("RSC_REDIS", redis_url);
    command
}

/// Coordinators that run from the rscctl binary.
pub(crate) fn coordinators(nodes: u64, redis_url: &str) -> CoordinatorsBuilder {
    Coordinators::builder(nodes, redis_url).program([RSCCTL, "coordinator"])
}

pub(crate) async fn connect(cluster: &Coordinators, redis_url: &str) -> Client {
    Client::builder(cluster.url()).token(cluster.token()).redis(redis_url).connect().await.unwrap()
}

/// The body of a signed-in GET from a cluster of one node.
pub(crate) async fn get(cluster: &Coordinators, path: &str) -> String {
    let request = reqwest::Client::new().get(format!("{}{path}", cluster.url()));
    request.bearer_auth(cluster.token()).send().await.unwrap().text().await.unwrap()
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit code of a failed command, and its message.
    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) -> Self {
        self.exits_with(1, cause)
    }

    #[track_caller]
    pub(crate) fn exits_with(self, code: i32, cause: &str) -> Self {
        assert!(
            self.code == Some(code) && self.err.contains(cause),
            "no exit {code} with {cause:?} in {self:?}"
        );
        self
    }
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), out: text(stdout), err: text(stderr) }
    }
}

/// Closes the child's input, unless the test has taken it, and waits for the end.
pub(crate) async fn wait_for(mut child: Child) -> Finished {
    drop(child.stdin.take());
    tokio::time::timeout(EXIT_TIMEOUT, child.wait_with_output())
        .await
        .expect("rscctl never ended")
        .unwrap()
        .into()
}

pub(crate) async fn feed(mut command: Command, input: impl AsRef<[u8]>) -> Finished {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails need not read all its input.
    let write = async move { drop(stdin.write_all(input.as_ref()).await) };
    tokio::join!(write, wait_for(child)).1
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().unwrap().cast_signed()), signal).unwrap();
}

pub(crate) fn records(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The payloads of `consume`'s output, which must be those of [`numbered`] lines.
pub(crate) fn numbers(text: &str) -> Vec<u64> {
    let payload =
        |record: &Value| serde_json::from_str::<Value>(record["fields"]["payload"].as_str().unwrap());
    records(text).iter().map(|record| payload(record).unwrap()["n"].as_u64().unwrap()).collect()
}

/// Lines with a number `n` and one of seven keys `k`.
pub(crate) fn numbered(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"k\":{}}}\n", n % 7)).collect()
}

pub(crate) struct World {
    pub(crate) coordinators: Coordinators,
    pub(crate) redis: Redis,
    pub(crate) sandbox: Sandbox,
}

impl World {
    pub(crate) async fn start(nodes: u64) -> Self {
        // Only rscctl goes through the proxy, so a test can cut it off while the coordinators carry on.
        let redis = Redis::builder().proxied().start().await.unwrap();
        let coordinators = coordinators(nodes, &redis.direct_url());
        Self { coordinators: coordinators.start().await.unwrap(), redis, sandbox: Sandbox::new().unwrap() }
    }

    /// One node, with the stream `s` and its group `g`.
    pub(crate) async fn with_stream(options: &str) -> Self {
        let world = Self::start(1).await;
        world.run(&format!("stream create s {options}")).await.ok();
        world.run("group create s g").await.ok();
        world
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        rscctl_for(&self.sandbox, &self.coordinators, &self.redis.url(), line)
    }

    pub(crate) async fn run(&self, line: &str) -> Finished {
        self.feed(line, "").await
    }

    pub(crate) async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Finished {
        feed(self.command(line), input).await
    }

    /// Runs Redis commands, one a line.
    pub(crate) async fn run_in_redis(&self, lines: &str) {
        for line in lines.lines() {
            self.redis.call::<()>(&Vec::from_iter(line.split_whitespace())).await.unwrap();
        }
    }

    pub(crate) async fn produce(&self, numbers: std::ops::Range<u64>) {
        self.feed("produce s --key-field k", numbered(numbers)).await.ok();
    }

    /// What `consume` prints of all that the group has not read.
    pub(crate) async fn drain(&self) -> String {
        self.run("consume s --group g --idle-exit 200ms").await.ok()
    }

    pub(crate) async fn group(&self) -> Value {
        self.run("group describe s g --json").await.json()
    }

    pub(crate) async fn length_of(&self, key: &str) -> u64 {
        self.redis.call(&["XLEN", key]).await.unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path().join(name)
    }
}
