//! A cluster for one test, and ways to run rscctl against it.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rsc_testkit::{Coordinators, Redis, Sandbox};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub(crate) const RSCCTL: &str = env!("CARGO_BIN_EXE_rscctl");
const PATIENCE: Duration = Duration::from_secs(120);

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

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) -> Self {
        assert!(
            self.code.is_some_and(|code| code != 0) && self.err.contains(cause),
            "no {cause:?} in {self:?}"
        );
        self
    }
}

/// Closes the child's input, unless the test has taken it, and waits for the end.
pub(crate) async fn end_of(mut child: Child) -> Ended {
    drop(child.stdin.take());
    let Output { status, stdout, stderr } =
        tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect("rscctl never ended").unwrap();
    Ended {
        code: status.code(),
        out: String::from_utf8(stdout).unwrap(),
        err: String::from_utf8(stderr).unwrap(),
    }
}

pub(crate) async fn feed(mut command: Command, input: impl AsRef<[u8]>) -> Ended {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails need not read all its input.
    let write = async move { drop(stdin.write_all(input.as_ref()).await) };
    tokio::join!(write, end_of(child)).1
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
        let coordinators = Coordinators::builder(nodes, &redis.direct_url()).program([RSCCTL, "coordinator"]);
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
        let mut command = rscctl(&self.sandbox, line);
        command.env("RSC_URL", self.coordinators.url()).env("RSC_TOKEN", self.coordinators.token());
        command.env("RSC_REDIS", self.redis.url());
        command
    }

    pub(crate) async fn run(&self, line: &str) -> Ended {
        feed(self.command(line), "").await
    }

    pub(crate) async fn produce(&self, numbers: std::ops::Range<u64>) {
        feed(self.command("produce s --key-field k"), numbered(numbers)).await.ok();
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
