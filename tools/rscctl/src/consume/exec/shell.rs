//! The processes of `--exec`: how many may run, and how each is started and ended.
//!
//! A command has a process group of its own. So Ctrl-C reaches only rscctl, which lets the current record finish, and a
//! command that is cancelled ends together with all that it has started.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use futures_util::future::OptionFuture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rsc::limits::EMITTED_BYTES;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::forward::{Forwarder, Kind};
use crate::limits::{FILES_PER_COMMAND, KILL_AFTER, LINGERING_PIPES, OWN_FILES};
use crate::sink::{Sink, Written};

pub(super) struct Shell {
    script: String,
    /// How many commands the limit on open files leaves room for.
    pub(super) capacity: usize,
    /// None if what a command prints is collected.
    output: Option<Sink>,
    errors: Sink,
    processes: TaskTracker,
    /// The tasks that forward pipes which background processes keep open, oldest first.
    lingering: Mutex<VecDeque<AbortHandle>>,
}

pub(super) struct Ended {
    pub(super) status: ExitStatus,
    /// The end of its standard error.
    pub(super) tail: String,
    /// What became of its standard output.
    pub(super) output: io::Result<Written>,
    /// What was collected of that. None if there was more than a handler may emit.
    pub(super) printed: Option<Vec<u8>>,
}

impl Shell {
    pub(super) async fn new(script: &str, output: Option<Sink>, errors: Sink) -> Result<Self> {
        // If our parent ignored SIGCHLD, so do we, and then the kernel throws every exit status away.
        drop(signal(SignalKind::child())?);
        // A write past `ulimit -f` must fail, not kill us: a crash counts against the current record.
        drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?);
        let parsed = Command::new("sh").args(["-n", "-c", script]).stdin(Stdio::null()).output().await;
        let parsed = parsed.context("cannot start sh")?;
        ensure!(parsed.status.success(), "{}", String::from_utf8_lossy(&parsed.stderr).trim());

        let (given, _) = rlimit::Resource::NOFILE.get()?;
        let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(given);
        // Commands get the limit back that the user set, as `select` cannot take higher descriptors.
        let script = if files > given { format!("ulimit -S -n {given}; {script}") } else { script.into() };
        let capacity = (files - OWN_FILES.min(files / 2)) / FILES_PER_COMMAND;
        let capacity = capacity.clamp(1, u64::from(u16::MAX)) as usize;
        Ok(Self {
            script,
            capacity,
            output,
            errors,
            processes: TaskTracker::new(),
            lingering: Mutex::default(),
        })
    }

    /// Runs the command with `variables` set, or unset where they have no value. Dropping this future ends it.
    pub(super) async fn run(&self, input: &[u8], variables: &[(&str, Option<&OsStr>)]) -> io::Result<Ended> {
        let (mut output, their_output) = match &self.output {
            Some(sink) => Forwarder::open(Kind::Output, sink).map(|(ours, theirs)| (Some(ours), theirs))?,
            None => (None, Stdio::piped()),
        };
        let (mut errors, their_errors) = Forwarder::open(Kind::Errors, &self.errors)?;
        let mut command = Command::new("sh");
        command.args(["-c", &self.script]).process_group(0);
        command.stdin(file_of(input)?).stdout(their_output).stderr(their_errors);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut leader = command.spawn()?;
        let pipe = leader.stdout.take();
        let mut group = ProcessGroup { leader: Some(leader), running: self.processes.token() };
        drop(command);

        let exited = CancellationToken::new();
        let wait = async {
            let _exited = exited.drop_guard_ref();
            // The leader is reaped only after this, so that a drop still ends whatever keeps the pipe open.
            let printed = collect(pipe).await?;
            io::Result::Ok((group.leader.as_mut().expect("only a drop takes it").wait().await?, printed))
        };
        let forward = OptionFuture::from(output.as_mut().map(|output| output.follow(&exited)));
        let (waited, written, _) = tokio::join!(wait, forward, errors.follow(&exited));
        let (status, printed) = waited?;
        let ended =
            Ended { status, tail: errors.tail(), output: written.unwrap_or(Ok(Written::All)), printed };
        output
            .into_iter()
            .chain([errors])
            .filter(Forwarder::is_open)
            .for_each(|forwarder| self.linger(forwarder));
        Ok(ended)
    }

    fn linger(&self, forwarder: Forwarder) {
        let mut lingering = self.lingering.lock().expect("no holder panics");
        lingering.retain(|forwarder| !forwarder.is_finished());
        lingering.push_back(tokio::spawn(forwarder.linger()).abort_handle());
        if lingering.len() > LINGERING_PIPES.min(self.capacity) {
            lingering.pop_front().inspect(AbortHandle::abort);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.processes.is_empty()
    }

    /// Waits until every command has ended, or was killed.
    pub(super) async fn until_idle(&self) {
        self.processes.close();
        self.processes.wait().await;
    }
}

/// Reads until every writer has closed the pipe, as `$(...)` does, so that no output is missed. Past the limit it closes the
/// pipe, and the command gets SIGPIPE.
async fn collect(pipe: Option<ChildStdout>) -> io::Result<Option<Vec<u8>>> {
    let mut printed = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(EMITTED_BYTES as u64 + 1).read_to_end(&mut printed).await?;
    }
    Ok(Some(printed).filter(|printed| printed.len() <= EMITTED_BYTES))
}

/// A file, not a pipe: a command need not read it, and never takes half a record for the whole if rscctl dies.
fn file_of(input: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file =
        File::from(nix::sys::memfd::memfd_create("record", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind().map(|()| file)
}

/// Ends a command that is dropped while it runs.
struct ProcessGroup {
    leader: Option<Child>,
    running: TaskTrackerToken,
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(mut leader) = self.leader.take() else { return };
        let Some(group) = leader.id().map(|id| Pid::from_raw(id.cast_signed())) else { return };
        let _ = killpg(group, Signal::SIGTERM);
        self.running.task_tracker().spawn(async move {
            tokio::time::sleep(KILL_AFTER).await;
            // The leader is reaped only after this, so the group's id cannot have gone to another process.
            let _ = killpg(group, Signal::SIGKILL);
            let _ = tokio::time::timeout(KILL_AFTER, leader.wait()).await;
        });
    }
}
