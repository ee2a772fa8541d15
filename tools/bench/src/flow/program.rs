//! A program in another language that runs both sides of a comparison, so that it stays warm.
//!
//! It reaches the cluster through the `RSC_*` variables, and speaks lines of JSON. Its first line names the client of each
//! baseline. Then it answers each [`Round`] with a list of seconds: the round's, or for `latency` each record's. It checks
//! that every record is stored once and arrives in its key's order, and exits if not.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rsc_testkit::{Process, Sandbox};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::load::Load;
use super::peer::{Broker, installed};
use crate::environment::Environment;

/// One side's run.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    /// One of our clients, `redis` or `kafka`.
    pub(crate) side: &'static str,
    /// `send`, `send-each` (which waits for each record), `handle` (a backlog), `both`, or `latency` (1,000 records a second).
    pub(crate) workload: &'static str,
    /// For our side `records` or `batches`, and for Kafka a codec.
    pub(crate) variant: &'static str,
}

/// A load in a file that has a line for each record: its key, a space, and its payload in hexadecimal.
pub(crate) struct Records {
    file: PathBuf,
    pub(crate) count: usize,
}

pub(crate) struct Program {
    /// By side.
    pub(crate) baselines: BTreeMap<String, String>,
    lines: Mutex<Lines<BufReader<UnixStream>>>,
    process: Process,
    format: rsc::StreamFormat,
    broker: Option<Broker>,
    sandbox: Sandbox,
}

pub(crate) fn python() -> Result<Command> {
    let mut command = Command::new(installed("python-bench", "installed-rsc")?.join("bin/python"));
    command.args(["-c", include_str!("../../python/clients.py")]);
    Ok(command)
}

impl Program {
    pub(crate) async fn start(
        mut command: Command,
        env: &Environment,
        broker: Option<Broker>,
    ) -> Result<Self> {
        let ((ours, theirs), sandbox) = (std::os::unix::net::UnixStream::pair()?, Sandbox::new()?);
        ours.set_nonblocking(true)?;
        command.envs(env.variables()).stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let process = sandbox.spawn_with_own_stdio("clients", command)?;
        let mut lines = BufReader::new(UnixStream::from_std(ours)?).lines();
        let baselines = answer(&mut lines, &process).await?;
        Ok(Self { baselines, lines: Mutex::new(lines), process, format: env.format, broker, sandbox })
    }

    pub(crate) fn records(&self, load: &Load) -> Result<Records> {
        let file = self.sandbox.path().join(format!("records-{}-{}", load.records, load.bytes));
        let mut out = std::io::BufWriter::new(std::fs::File::create(&file)?);
        for number in 0..load.records {
            out.write_all(load.key(number))?;
            writeln!(out, " {:x}", load.payload(number))?;
        }
        out.flush()?;
        Ok(Records { file, count: load.records })
    }

    pub(crate) async fn run(&self, round: Round, records: &Records) -> Result<Vec<f64>> {
        let request = json!({
            "side": round.side,
            "workload": round.workload,
            "variant": round.variant,
            "records": records.file,
            "format": self.format,
            "broker": self.broker.as_ref().map(|broker| broker.ports[0].address()),
        });
        let mut lines = self.lines.lock().await;
        lines.get_mut().write_all(format!("{request}\n").as_bytes()).await?;
        answer(&mut lines, &self.process).await
    }

    /// Records a second.
    pub(crate) async fn rate(&self, round: Round, records: &Records) -> Result<f64> {
        Ok(records.count as f64
            / self.run(round, records).await?.first().context("the clients gave no time")?)
    }
}

async fn answer<T: serde::de::DeserializeOwned>(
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
