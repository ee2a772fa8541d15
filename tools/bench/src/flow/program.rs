//! A program in another language that runs both sides of a comparison, so that it stays warm.
//!
//! It reaches the cluster through the `RSC_*` variables, and speaks lines of JSON. Its first line names the client of each
//! baseline. Then it answers each [`Round`] with a list of seconds: the round's, or for `latency` each record's. It checks
//! that every record arrives once and in its key's order, and exits if not.
//!
//! A request names a `stream`. For our clients it exists, and is counted and removed here. For a baseline it is only an
//! unused name, and the program does all that.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use rsc_testkit::{Process, Sandbox};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::load::{Load, SHARDS};
use super::peer::{Broker, installed};
use super::side::GROUP;
use super::{Workload, ensure_stored, kafka, sdk};
use crate::environment::{Environment, with_shards};

/// The side that is the Rust SDK, which runs in this process.
pub(crate) const RUST: &str = "rust";

/// What a program does in a round. It need know only those that its language's scenarios use.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    Send,
    /// The same, and each send waits until the last is stored.
    SendEach,
    /// A backlog.
    Handle,
    /// Sending and handling at once.
    Both,
    /// The same, and each send waits until the last is stored.
    BothEach,
    /// 1,000 records a second.
    Latency,
    /// See [`Program::memory`].
    Memory,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::SendEach => "send-each",
            Self::Handle => "handle",
            Self::Both => "both",
            Self::BothEach => "both-each",
            Self::Latency => "latency",
            Self::Memory => "memory",
        }
    }
}

/// One side's run.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    /// One of our clients, one of the program's baselines, or [`RUST`].
    pub(crate) side: &'static str,
    pub(crate) job: Job,
    /// For our side `records` or `batches`, and for Kafka a codec.
    pub(crate) variant: &'static str,
}

/// A load in a file that has a line for each record: its key, a space, and its payload in hexadecimal.
pub(crate) struct Records {
    file: PathBuf,
    pub(crate) load: Load,
}

pub(crate) struct Program<'a> {
    env: &'a Environment,
    /// By side.
    baselines: BTreeMap<String, String>,
    lines: Mutex<Lines<BufReader<UnixStream>>>,
    process: Process,
    broker: Option<Broker>,
    sandbox: Sandbox,
}

pub(crate) fn python() -> Result<Command> {
    let mut command = Command::new(installed("python-bench", "installed-rsc")?.join("bin/python"));
    command.args(["-c", include_str!("../../python/clients.py")]);
    Ok(command)
}

/// `options` are the JVM's.
pub(crate) fn java(options: &[&str]) -> Result<Command> {
    let mut command = kafka::java(&installed("java-bench", "bench.jar")?);
    command.arg("--enable-native-access=ALL-UNNAMED").args(options).arg("rsc.bench.Main");
    Ok(command)
}

impl<'a> Program<'a> {
    pub(crate) async fn start(
        mut command: Command,
        env: &'a Environment,
        broker: Option<Broker>,
    ) -> Result<Self> {
        let ((ours, theirs), sandbox) = (std::os::unix::net::UnixStream::pair()?, Sandbox::new()?);
        ours.set_nonblocking(true)?;
        command.envs(env.variables()).stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let process = sandbox.spawn_with_own_stdio("clients", command)?;
        let mut lines = BufReader::new(UnixStream::from_std(ours)?).lines();
        let baselines = answer(&mut lines, &process).await?;
        Ok(Self { env, baselines, lines: Mutex::new(lines), process, broker, sandbox })
    }

    /// The name and version of a baseline's client.
    pub(crate) fn baseline(&self, side: &str) -> Result<&str> {
        match side {
            RUST => Ok("our Rust SDK"),
            _ => Ok(self.baselines.get(side).with_context(|| format!("the program has no side `{side}`"))?),
        }
    }

    pub(crate) fn records(&self, load: Load) -> Result<Records> {
        let file = self.sandbox.path().join(format!("records-{}-{}", load.records, load.bytes));
        let mut out = std::io::BufWriter::new(std::fs::File::create(&file)?);
        for number in 0..load.records {
            out.write_all(load.key(number))?;
            writeln!(out, " {:x}", load.payload(number))?;
        }
        out.flush()?;
        Ok(Records { file, load })
    }

    pub(crate) async fn run(&self, round: Round, records: &Records) -> Result<Vec<f64>> {
        if round.side == RUST {
            return Ok(vec![self.in_rust(round.job, &records.load).await?]);
        }
        if self.baselines.contains_key(round.side) {
            return self.ask(round, records, &self.env.stream(), 1).await;
        }
        let stream = sdk::Stream::create(self.env, SHARDS).await?;
        let seconds = self.ask(round, records, &stream.name, 1).await?;
        ensure_stored(&stream, &records.load).await?;
        drop(stream);
        self.env.clear().await.map(|()| seconds)
    }

    /// Moves the records `passes` times through one producer and one consumer of ours, on a stream that is trimmed as
    /// usual. Returns the program's bytes after each pass: in its heap, and resident outside it.
    pub(crate) async fn memory(
        &self,
        round: Round,
        records: &Records,
        passes: usize,
    ) -> Result<Vec<[f64; 2]>> {
        let stream = self.env.create_stream(GROUP, with_shards(SHARDS as u32)).await?;
        let samples = self.ask(round, records, &stream, passes).await?;
        self.env.clear().await.map(|()| samples)
    }

    async fn in_rust(&self, job: Job, load: &Load) -> Result<f64> {
        let workload = match job {
            Job::Send => Workload::Produce,
            Job::Handle => Workload::Consume,
            Job::Both => Workload::EndToEnd,
            _ => bail!("the Rust SDK has no round `{}`", job.name()),
        };
        Ok(load.records as f64 / workload.ours(self.env, load).await?.rate())
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        round: Round,
        records: &Records,
        stream: &str,
        passes: usize,
    ) -> Result<T> {
        let request = json!({
            "side": round.side,
            "workload": round.job.name(),
            "variant": round.variant,
            "records": records.file,
            "stream": stream,
            "passes": passes,
            "broker": self.broker.as_ref().map(|broker| broker.ports[0].address()),
        });
        let mut lines = self.lines.lock().await;
        lines.get_mut().write_all(format!("{request}\n").as_bytes()).await?;
        answer(&mut lines, &self.process).await
    }
}

async fn answer<T: DeserializeOwned>(
    lines: &mut Lines<BufReader<UnixStream>>,
    process: &Process,
) -> Result<T> {
    // The process's end closes no socket, as its command keeps one for a restart.
    let line = tokio::select! {
        line = lines.next_line() => line?,
        () = async { while process.is_running() { tokio::time::sleep(super::peer::LOOK).await } } => None,
    };
    let line = line.with_context(|| format!("the clients ended:\n{}", process.log_tail()))?;
    serde_json::from_str(&line).with_context(|| format!("the clients answered {line:?}"))
}
