//! `rscctl consume --exec`: runs a command for each record, and judges the record by how it ends.
//!
//! A record reaches the command by standard input and the environment, never as part of a command line. Only the
//! command's own failure counts against the record. Any other is waited out or stops the consumer, so that it
//! cannot make a dead letter of every record.

mod forward;
mod shell;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use rsc::{ConsumerBuilder, Message, PAYLOAD_FIELD};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::shell::{Ended, Shell};
use super::idle::Activity;
use crate::limits::{ENV_KEY_BYTES, SHARED_SIGNAL_WAIT, SPAWN_PAUSE_MS, SPAWN_TRIES};
use crate::sink::{Sink, Written};
use crate::terminal::{self, count, escape, output_error};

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
    /// The payload is its standard input, and RSC_KEY, RSC_SHARD, RSC_RECORD_ID, RSC_ATTEMPT and
    /// RSC_FENCING_TOKEN are set. Exit 0 acknowledges, 65 makes a dead letter, 126 and 127 stop the consumer,
    /// and anything else is retried. To ask for a delay: `echo retry-after 10m >&2; exit 75`.
    #[arg(long, value_name = "COMMAND", conflicts_with = "max", value_parser = script)]
    exec: Option<String>,
    /// The field that the command gets as its input. A record without it stops the consumer [default: payload]
    #[arg(long, value_name = "NAME", requires = "exec")]
    field: Option<String>,
    /// Run the command for this many keys of a shard, or of a slice, at once [default: 1]
    #[arg(long, value_name = "N", requires = "exec")]
    parallelism: Option<usize>,
    /// Make a record a dead letter once its command has failed this often [default: retry for ever]
    #[arg(long, value_name = "N", requires = "exec")]
    max_attempts: Option<u32>,
}

fn script(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "an empty command would acknowledge every record");
    Ok(text.into())
}

pub(super) struct Exec {
    args: Args,
    shell: Shell,
    slots: Semaphore,
    errors: Sink,
    activity: Arc<Activity>,
    /// No further command starts.
    stop: CancellationToken,
    /// Running commands are killed too.
    abort: CancellationToken,
    /// The error with which `--exec` stopped the consumer, if it did.
    failure: Mutex<Option<anyhow::Error>>,
    warned_of_waiting: AtomicBool,
}

impl Exec {
    /// None without `--exec`.
    pub(super) async fn new(
        args: Args,
        output: Sink,
        activity: Arc<Activity>,
        stop: CancellationToken,
    ) -> Result<Option<Arc<Self>>> {
        let Some(script) = &args.exec else { return Ok(None) };
        let errors = Sink::new(
            "standard error is not being read; the group will get the last records again",
            io::stderr(),
            stop.clone(),
        )
        .context(CANNOT_RUN)?;
        let shell = Shell::new(script, output, errors.clone()).await.context(CANNOT_RUN)?;
        Ok(Some(Arc::new(Self {
            args,
            slots: Semaphore::new(shell.capacity),
            shell,
            errors,
            activity,
            stop,
            abort: CancellationToken::new(),
            failure: Mutex::default(),
            warned_of_waiting: AtomicBool::new(false),
        })))
    }

    pub(super) async fn run(self: &Arc<Self>, mut consumer: ConsumerBuilder) -> Result<()> {
        consumer = consumer.parallelism(self.args.parallelism.unwrap_or(1));
        if let Some(attempts) = self.args.max_attempts {
            consumer = consumer.max_attempts(attempts);
        }
        let exec = self.clone();
        let ended = consumer.run(move |message| exec.clone().handle(message)).await;
        self.failure.lock().expect("no holder panics").take().map_or(ended.map_err(Into::into), Err)
    }

    /// Ends the commands that still run. None must work on after rscctl has gone.
    pub(super) async fn finish(&self) {
        self.stop.cancel();
        self.abort.cancel();
        self.shell.until_idle().await;
    }

    async fn handle(self: Arc<Self>, message: Message) -> Result<()> {
        let _busy = self.activity.writing();
        let ended = self.abort.run_until_cancelled(self.call(&message)).await.unwrap_or(Ok(None));
        let Ended { status, tail, .. } = match ended {
            Ok(Some(ended)) => ended,
            Ok(None) => return release(&message).await,
            Err(error) => {
                self.failure.lock().expect("no holder panics").get_or_insert(error);
                self.stop.cancel();
                return release(&message).await;
            }
        };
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
            let _ = timeout(SHARED_SIGNAL_WAIT, self.stop.cancelled()).await;
        }
        self.warn(format!("{}, attempt {}: {status}", name(&message), message.attempt())).await;
        if self.stop.is_cancelled() {
            return release(&message).await;
        }
        bail!(failure)
    }

    /// Runs the command for one record. Returns `None` if the consumer is shutting down, which is not the record's
    /// fault.
    async fn call(&self, message: &Message) -> Result<Option<Ended>> {
        let input = self.input(message)?;
        if self.slots.available_permits() == 0 {
            let most = count(self.shell.capacity, "command");
            self.warn_of_waiting(format!("the limit on open files (`ulimit -Hn`) allows {most} at once"))
                .await;
        }
        let _slot = tokio::select! {
            biased;
            () = self.stop.cancelled() => return Ok(None),
            slot = self.slots.acquire() => slot?,
            () = message.revoked() => return Ok(None),
        };
        let key = message.key().filter(|key| key.len() <= ENV_KEY_BYTES && !key.contains(&0));
        let key_file = match message.key().filter(|_| key.is_none()) {
            Some(key) => Some(self.key_file(message, key).await.context("cannot write a key to a file")?),
            None => None,
        };
        let [shard, id, attempt, token] = [
            message.shard().to_string(),
            message.id().to_string(),
            message.attempt().to_string(),
            message.fencing_token().to_string(),
        ];
        let variables = [
            ("RSC_SHARD", Some(shard.as_ref())),
            ("RSC_RECORD_ID", Some(id.as_ref())),
            ("RSC_ATTEMPT", Some(attempt.as_ref())),
            ("RSC_FENCING_TOKEN", Some(token.as_ref())),
            ("RSC_KEY", key.map(|key| OsStr::from_bytes(key))),
            ("RSC_KEY_FILE", key_file.as_ref().map(|path| path.as_os_str())),
        ];

        // When the machine is short of processes or files, the commands that run will free some.
        let mut tries_alone = 0;
        loop {
            let was_alone = self.shell.is_idle();
            let shortage = match self.shell.run(input, &variables).await {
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

    fn input<'a>(&self, message: &'a Message) -> Result<&'a [u8]> {
        let field = self.args.field.as_deref().unwrap_or(PAYLOAD_FIELD);
        message.field(field).map(|value| &value[..]).with_context(|| {
            let names = message.fields().iter().map(|(name, _)| String::from_utf8_lossy(name));
            format!(
                "{} has no field {field:?} (its fields: {}), and stays unacknowledged; choose the command's \
                 input with --field, or give the record up with `rscctl group skip`",
                name(message),
                terminal::names(names)
            )
        })
    }

    async fn key_file(&self, message: &Message, key: &[u8]) -> io::Result<tempfile::TempPath> {
        let warning = "has a key that the environment cannot hold; it is in the file that RSC_KEY_FILE names";
        self.warn(format!("{} {warning}", name(message))).await;
        let mut file = tempfile::NamedTempFile::with_prefix("rscctl-key-")?;
        file.write_all(key).map(|()| file.into_temp_path())
    }

    async fn warn_of_waiting(&self, cause: String) {
        if !self.warned_of_waiting.swap(true, Ordering::Relaxed) {
            self.warn(format!("{cause}; commands wait their turn")).await;
        }
    }

    async fn warn(&self, text: String) {
        let _ = self.errors.lock().await.write(format!("warning: {}\n", escape(&text)).into_bytes()).await;
    }
}

/// Returns a record unhandled without using up an attempt. It waits for the shard to be revoked first, because a
/// failure after that is not counted.
async fn release(message: &Message) -> Result<()> {
    message.revoked().await;
    bail!("the consumer gave the record back")
}

/// Seconds, as in HTTP's `Retry-After`, or a duration with its unit.
fn asked_delay(errors: &str) -> Option<Duration> {
    let delay = errors.lines().next_back()?.strip_prefix(RETRY_AFTER)?.trim();
    delay.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(delay).ok())
}

fn name(message: &Message) -> String {
    format!("record {} of shard {}", message.id(), message.shard())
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
