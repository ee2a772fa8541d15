//! A producer or a consumer in another language, which runs as this process's child and does what it is told.
//!
//! The workload and its record stay here. Faults that freeze or kill this process do the same to the child.
//! `sdk/scenarios/README.md` has the protocol.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rsc::EntryId;
use rsc::api::Base64;
use rsc_protocol::KeyRange;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;

use crate::history::Grant;

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Event {
    Started,
    Sent { n: u64, shard: Option<u32>, id: Option<EntryId>, error: Option<Failure> },
    Handle { n: u64, messages: Vec<Message> },
    Cancelled,
    Committed { n: u64, error: Option<Failure> },
    Assigned { n: u64, lease: Lease },
    Revoked { n: u64, lease: Lease },
    Lost { n: u64, lease: Lease },
    DataLoss { shard: u32, report: String },
    Ended { error: Option<Failure> },
}

#[derive(Debug, Deserialize)]
pub(super) struct Failure {
    pub(super) kind: String,
    pub(super) message: String,
}

impl Failure {
    pub(super) fn is_transient(&self) -> bool {
        self.kind == "Unavailable"
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Message {
    pub(super) key: Option<Base64>,
    pub(super) payload: Base64,
    pub(super) shard: u32,
    pub(super) id: EntryId,
    pub(super) sequence: String,
    pub(super) lease: Lease,
}

#[derive(Debug, Deserialize)]
pub(super) struct Lease {
    shard: u32,
    keys: (u16, u16),
    pub(super) generation: u64,
    fencing_token: u64,
}

impl Lease {
    pub(super) fn grant(&self) -> Grant {
        let keys = KeyRange::new(self.keys.0, self.keys.1).expect("a lease has some keys");
        Grant { shard: self.shard, token: self.fencing_token, keys }
    }
}

/// Writes lines to a driver, in order and without waiting. The workloads bound what they have under way.
#[derive(Clone)]
pub(super) struct Input(mpsc::UnboundedSender<Value>);

impl Input {
    pub(super) fn write(&self, line: Value) {
        let _ = self.0.send(line);
    }
}

pub(super) struct Driver {
    pub(super) input: Input,
    output: Lines<BufReader<ChildStdout>>,
    child: Child,
}

impl Driver {
    pub(super) fn start(command: &str, first: Value) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command}")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            shell.kill_on_drop(true).spawn().with_context(|| format!("cannot start `{command}`"))?;
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let (input, mut lines) = mpsc::unbounded_channel::<Value>();
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(format!("{line}\n").as_bytes()).await.is_ok()
            {}
        });
        let input = Input(input);
        input.write(first);
        Ok(Self { input, output: BufReader::new(stdout).lines(), child })
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Event> {
        let Some(line) = self.output.next_line().await? else {
            anyhow::bail!("the driver ended with {} and no last word", self.child.wait().await?);
        };
        serde_json::from_str(&line).with_context(|| format!("the driver wrote {line:?}"))
    }

    /// After [`Event::Ended`].
    pub(super) async fn wait(mut self) -> Result<()> {
        let status = self.child.wait().await?;
        ensure!(status.success(), "the driver ended with {status}");
        Ok(())
    }
}
