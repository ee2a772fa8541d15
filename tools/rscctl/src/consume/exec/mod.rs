//! `rscctl consume --exec`: runs a command for each record, and judges the record by how it ends.
//!
//! A record reaches the command by standard input and the environment, never as part of a command line.

mod forward;
mod shell;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use rsc::limits::EMITTED_BYTES;
use rsc::{ConsumerBuilder, Message, StreamName, TRACEPARENT_FIELD, TRACESTATE_FIELD};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::shell::{Ended, Shell};
use super::handling::{HANDLER, Handling, name, plain_field, release};
use super::stage;
use crate::limits::{ENV_KEY_BYTES, SHARED_SIGNAL_WAIT, SPAWN_PAUSE_MS, SPAWN_TRIES};
use crate::sink::{Sink, Written};
use crate::terminal::{count, output_error};

/// `EX_DATAERR`: the record is at fault, and no retry will help.
const BAD_RECORD: i32 = 65;
/// `EX_TEMPFAIL`: it asks for a delay, if the last line of standard error begins with [`RETRY_AFTER`].
const TRY_LATER: i32 = 75;
const RETRY_AFTER: &str = "retry-after ";
/// The shell could not run the command, or did not find it.
const NOT_RUN: [i32; 2] = [126, 127];
/// How dash, BusyBox and bash say that they got no process or no pipe. They have no exit status for it.
const SHELL_SHORTAGES: [&str; 6] = [
    ": Cannot fork",
    ": Pipe call failed",
    ": can't fork",
    ": fork: Resource temporarily unavailable",
    ": fork: Cannot allocate memory",
    ": pipe error: Too many open files",
];
const CANNOT_RUN: &str = "--exec cannot be run";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Run this with `sh -c` for each record, in place of printing it
    ///
    /// The payload is its standard input, and RSC_KEY, RSC_SHARD, RSC_RECORD_ID, RSC_SEQUENCE, RSC_ATTEMPT and
    /// RSC_FENCING_TOKEN are set. Exit 0 acknowledges, 65 makes a dead letter, 126 and 127 stop the consumer,
    /// and anything else is retried. To ask for a delay: `echo retry-after 10m >&2; exit 75`.
    #[arg(long, value_name = "COMMAND", conflicts_with = "max", value_parser = script, group = HANDLER)]
    exec: Option<String>,
}

fn script(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "an empty command would acknowledge every record");
    Ok(text.into())
}

pub(super) struct Exec {
    handling: Arc<Handling>,
    shell: Shell,
    /// The stream that takes what commands print.
    to: Option<StreamName>,
    slots: Semaphore,
    /// Kills the commands that run.
    abort: CancellationToken,
    warned_of_waiting: AtomicBool,
}

impl Exec {
    /// None without `--exec`.
    pub(super) async fn new(
        args: Args,
        output: Sink,
        to: Option<StreamName>,
        handling: Arc<Handling>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(script) = &args.exec else { return Ok(None) };
        let shell = Shell::new(script, to.is_none().then_some(output), handling.errors.clone())
            .await
            .context(CANNOT_RUN)?;
        Ok(Some(Arc::new(Self {
            handling,
            slots: Semaphore::new(shell.capacity),
            shell,
            to,
            abort: CancellationToken::new(),
            warned_of_waiting: AtomicBool::new(false),
        })))
    }

    pub(super) async fn run(self: &Arc<Self>, consumer: ConsumerBuilder) -> Result<()> {
        let exec = self.clone();
        self.handling.run(consumer, move |message| exec.clone().handle(message)).await
    }

    /// Ends the commands that still run. None must work on after rscctl has gone.
    pub(super) async fn finish(&self) {
        self.handling.stop.cancel();
        self.abort.cancel();
        self.shell.until_idle().await;
    }

    async fn handle(self: Arc<Self>, message: Message) -> Result<()> {
        let _busy = self.handling.activity.writing();
        let ended = self.abort.run_until_cancelled(self.call(&message)).await.unwrap_or(Ok(None));
        let Ended { status, tail, printed, .. } = match ended {
            Ok(Some(ended)) => ended,
            Ok(None) => return release(&message).await,
            Err(error) => return self.handling.abandon(&message, error).await,
        };
        let emitted = match (&self.to, printed) {
            (_, None) => {
                Err(format!("cannot emit what the command printed, as it is over {EMITTED_BYTES} bytes"))
            }
            (Some(to), Some(lines)) if status.success() => {
                stage::emit_lines(&message, &lines, to).map_err(|error| error.to_string())
            }
            _ => Ok(()),
        };
        if let Err(failure) = emitted {
            self.handling.warn(format!("{}, attempt {}: {failure}", name(&message), message.attempt())).await;
            return self.handling.fail(&message, failure).await;
        }
        if status.success() {
            return Ok(());
        }
        if let Some(delay) = asked_delay(&tail).filter(|_| status.code() == Some(TRY_LATER)) {
            message.retry_after(delay);
            return Ok(());
        }
        let failure = describe(status, &tail);
        if status.code() == Some(BAD_RECORD) {
            message.dead_letter(&failure);
            bail!(failure);
        }
        // systemd signals every process of a service, and the command may die before we hear of it.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        if [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].iter().any(|&it| signal == Some(it as i32)) {
            let _ = timeout(SHARED_SIGNAL_WAIT, self.handling.stop.cancelled()).await;
        }
        self.handling.warn(format!("{}, attempt {}: {status}", name(&message), message.attempt())).await;
        self.handling.fail(&message, failure).await
    }

    /// Runs the command for one record. Returns `None` if the consumer is shutting down, which is not the record's
    /// fault.
    async fn call(&self, message: &Message) -> Result<Option<Ended>> {
        let input = &self.handling.input(message)?[..];
        if self.slots.available_permits() == 0 {
            let most = count(self.shell.capacity, "command");
            self.warn_of_waiting(format!("the limit on open files (`ulimit -Hn`) allows {most} at once"))
                .await;
        }
        let _slot = tokio::select! {
            biased;
            () = self.handling.stop.cancelled() => return Ok(None),
            slot = self.slots.acquire() => slot?,
            () = message.revoked() => return Ok(None),
        };
        let key = message.key().filter(|key| key.len() <= ENV_KEY_BYTES && !key.contains(&0));
        let key_file = match message.key().filter(|_| key.is_none()) {
            Some(key) => Some(self.key_file(message, key).await.context("cannot write a key to a file")?),
            None => None,
        };
        let [shard, id, sequence, attempt, token] = [
            message.shard().to_string(),
            message.id().to_string(),
            message.sequence().to_string(),
            message.attempt().to_string(),
            message.fencing_token().to_string(),
        ];
        let variables = [
            ("RSC_SHARD", Some(shard.as_ref())),
            ("RSC_RECORD_ID", Some(id.as_ref())),
            ("RSC_SEQUENCE", Some(sequence.as_ref())),
            ("RSC_ATTEMPT", Some(attempt.as_ref())),
            ("RSC_FENCING_TOKEN", Some(token.as_ref())),
            ("RSC_KEY", key.map(|key| OsStr::from_bytes(key))),
            ("RSC_KEY_FILE", key_file.as_ref().map(|path| path.as_os_str())),
            ("TRACEPARENT", plain_field(message, TRACEPARENT_FIELD).map(OsStr::new)),
            ("TRACESTATE", plain_field(message, TRACESTATE_FIELD).map(OsStr::new)),
        ];
        // For a record without a trace, the command inherits rscctl's.
        let untraced = if plain_field(message, TRACEPARENT_FIELD).is_some() { 0 } else { 2 };
        let variables = &variables[..variables.len() - untraced];

        // When the machine is short of processes or files, the commands that run will free some.
        let mut tries_alone = 0;
        loop {
            let was_alone = self.shell.is_idle();
            let shortage = match self.shell.run(input, variables).await {
                Err(error) if is_shortage(&error) => format!("cannot start sh: {error}"),
                Err(error) => return Err(anyhow!(error).context("cannot start sh").context(CANNOT_RUN)),
                Ok(Ended { output: Err(error), .. }) => return Err(output_error(error)),
                Ok(Ended { output: Ok(Written::GivenUp), .. }) => return Ok(None),
                Ok(Ended { tail, .. }) if reports_shortage(&tail, input) => tail,
                Ok(Ended { status, tail, .. }) if status.code().is_some_and(|it| NOT_RUN.contains(&it)) => {
                    bail!("{CANNOT_RUN}: {}", describe(status, &tail))
                }
                Ok(ended) => return Ok(Some(ended)),
            };
            tries_alone = if was_alone && self.shell.is_idle() { tries_alone + 1 } else { 0 };
            ensure!(tries_alone < SPAWN_TRIES, "{CANNOT_RUN}: {shortage}");
            self.warn_of_waiting(shortage).await;
            tokio::select! {
                () = sleep(Duration::from_millis(fastrand::u64(SPAWN_PAUSE_MS))) => {}
                () = message.revoked() => return Ok(None),
            }
        }
    }

    async fn key_file(&self, message: &Message, key: &[u8]) -> io::Result<tempfile::TempPath> {
        let warning = "has a key that the environment cannot hold; it is in the file that RSC_KEY_FILE names";
        self.handling.warn(format!("{} {warning}", name(message))).await;
        let mut file = tempfile::NamedTempFile::with_prefix("rscctl-key-")?;
        file.write_all(key).map(|()| file.into_temp_path())
    }

    async fn warn_of_waiting(&self, cause: String) {
        if !self.warned_of_waiting.swap(true, Ordering::Relaxed) {
            self.handling.warn(format!("{cause}; commands wait their turn")).await;
        }
    }
}

/// Seconds, as in HTTP's `Retry-After`, or a duration with its unit.
fn asked_delay(errors: &str) -> Option<Duration> {
    let delay = errors.lines().next_back()?.strip_prefix(RETRY_AFTER)?.trim();
    delay.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(delay).ok())
}

fn describe(status: std::process::ExitStatus, tail: &str) -> String {
    if tail.is_empty() { status.to_string() } else { format!("{status}: {tail}") }
}

fn is_shortage(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN | Errno::ENOMEM))
}

/// Whether the shell said that it ran out of processes or files. That matters after a success too, because a subshell's
/// failure need not reach the exit status. It is ignored if the command may only be quoting its input.
fn reports_shortage(errors: &str, input: &[u8]) -> bool {
    SHELL_SHORTAGES.iter().any(|it| errors.contains(it) && !String::from_utf8_lossy(input).contains(it))
}
