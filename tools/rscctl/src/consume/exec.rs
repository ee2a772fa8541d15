//! `rscctl consume --exec`: runs a command for each record.
//!
//! A record reaches the command by standard input and the environment, never as part of a command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use rsc::{ConsumerBuilder, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::idle::Activity;
use crate::limits::{ENV_KEY_BYTES, ERROR_TAIL_BYTES, READ_BYTES, REVOKE_WAIT};
use crate::terminal::note;

/// `EX_DATAERR`: the record is at fault, and no retry will help.
const BAD_RECORD: i32 = 65;
/// The shell could not run the command, or did not find it.
const NOT_RUN: [i32; 2] = [126, 127];

struct Exec {
    script: String,
    activity: Arc<Activity>,
    stop: CancellationToken,
    broken: OnceLock<String>,
}

pub(super) async fn run(
    consumer: ConsumerBuilder,
    script: &str,
    activity: Arc<Activity>,
    stop: CancellationToken,
) -> Result<()> {
    let exec = Arc::new(Exec { script: script.into(), activity, stop, broken: OnceLock::new() });
    let shared = exec.clone();
    let ended = consumer.run(move |message| shared.clone().handle(message)).await;
    exec.broken.get().map_or(ended.map_err(Into::into), |cause| Err(anyhow!("--exec cannot be run: {cause}")))
}

impl Exec {
    async fn handle(self: Arc<Self>, message: Message) -> Result<()> {
        let _busy = self.activity.writing();
        let (code, failure) =
            self.call(&message).await.unwrap_or_else(|error| (Some(NOT_RUN[0]), format!("{error:#}")));
        match code {
            Some(0) => return Ok(()),
            Some(BAD_RECORD) => message.dead_letter(&failure),
            // A typo in the command must not make a dead letter of every record.
            Some(code) if NOT_RUN.contains(&code) => {
                self.broken.get_or_init(|| failure.clone());
                self.stop.cancel();
                // A failure counts toward no limit once the shard is being given up.
                tokio::time::sleep(REVOKE_WAIT).await;
            }
            _ => note(format!(
                "warning: record {} of shard {}, attempt {}: {failure}",
                message.id(),
                message.shard(),
                message.attempt()
            )),
        }
        bail!(failure)
    }

    /// The command's exit code, and how to tell of it if it is a failure.
    async fn call(&self, message: &Message) -> Result<(Option<i32>, String)> {
        let mut command = Command::new("sh");
        command.args(["-c", &self.script]).stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        // Ctrl-C is for rscctl, which lets the record in hand finish.
        command.process_group(0);
        command.env("RSC_SHARD", message.shard().to_string()).env("RSC_RECORD_ID", message.id().to_string());
        command.env("RSC_ATTEMPT", message.attempt().to_string());
        command.env("RSC_FENCING_TOKEN", message.fencing_token().to_string());
        match message.key().filter(|key| key.len() <= ENV_KEY_BYTES && !key.contains(&0)) {
            Some(key) => command.env("RSC_KEY", OsStr::from_bytes(key)),
            None => command.env_remove("RSC_KEY"),
        };
        let mut child = command.spawn().context("cannot start sh")?;
        let (mut input, errors) =
            child.stdin.take().zip(child.stderr.take()).context("the command has no pipes")?;
        // A command need not read its input.
        let feed = async move { drop(input.write_all(message.payload()).await) };
        let ((), tail, status) = tokio::join!(feed, tail_of(errors), child.wait());
        let status = status?;
        let tail = String::from_utf8_lossy(&tail);
        let failure =
            if tail.trim().is_empty() { status.to_string() } else { format!("{status}: {}", tail.trim()) };
        if status.success() && !tail.trim().is_empty() {
            note(tail.trim_end());
        }
        Ok((status.code(), failure))
    }
}

async fn tail_of(mut errors: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut tail = Vec::with_capacity(READ_BYTES);
    while errors.read_buf(&mut tail).await.is_ok_and(|read| read > 0) {
        tail.drain(..tail.len().saturating_sub(ERROR_TAIL_BYTES));
    }
    tail
}
