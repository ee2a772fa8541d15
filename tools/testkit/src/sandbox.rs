//! A temporary directory and the processes that run in it. Neither outlives its owner.
//!
//! The processes share one process group, apart from the owner's, so Ctrl-C reaches only the owner. A janitor
//! process waits on a pipe from the owner, then kills the group and removes the directory. Unlike a
//! parent-death signal, that does not depend on the thread that spawned a child, and it covers files too.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::limits::{LOG_TAIL_BYTES, LOG_TAIL_LINES};
use crate::wait::retry;

/// A private temporary directory, removed once every clone and every process in it is dropped.
#[derive(Debug, Clone)]
pub struct Sandbox(Arc<Scope>);

#[derive(Debug)]
struct Scope {
    directory: PathBuf,
    /// Leads the process group, so that the group exists while no server runs.
    anchor: Child,
    janitor: Child,
}

impl Sandbox {
    /// Makes an empty sandbox.
    pub fn new() -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let directory = tempfile::Builder::new()
            .prefix("rsc-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary directory")?;
        let on_a_pipe = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let anchor = on_a_pipe(&mut Command::new("/bin/cat")).context("cannot start /bin/cat")?;
        let janitor = on_a_pipe(
            Command::new("/bin/sh")
                .env("PATH", "/usr/bin:/bin")
                .args(["-c", include_str!("janitor.sh"), "rsc-janitor", &anchor.id().to_string()])
                .arg(directory.path()),
        )
        .context("cannot start /bin/sh")?;
        Ok(Self(Arc::new(Scope { directory: directory.keep(), anchor, janitor })))
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.0.directory
    }

    /// Starts `command`, with its output appended to `NAME.log` in the directory.
    pub fn spawn(&self, name: &str, mut command: Command) -> Result<Process> {
        command.stdin(Stdio::null()).stdout(self.open_log(name)?);
        self.spawn_with_own_stdio(name, command)
    }

    /// Like [`spawn`](Self::spawn), but only standard error goes to the log. Standard input and output stay
    /// as `command` has them.
    pub fn spawn_with_own_stdio(&self, name: &str, mut command: Command) -> Result<Process> {
        command.stderr(self.open_log(name)?).process_group(self.0.anchor.id().cast_signed());
        let child = start(&mut command)?;
        Ok(Process {
            name: name.to_owned(),
            run: Mutex::new(Run { command, child }),
            has_children: false,
            sandbox: self.clone(),
        })
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.path().join(format!("{name}.log"))
    }

    fn open_log(&self, name: &str) -> Result<File> {
        let path = self.log_path(name);
        let log = File::options().create(true).append(true).open(&path);
        log.with_context(|| format!("cannot open {}", path.display()))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which is each one's cue. The anchor is reaped last, so the group's id
        // cannot be reused before the janitor has signalled it.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

fn start(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// A child process, killed when dropped. If that is in a panic, the end of its log is printed.
pub struct Process {
    name: String,
    run: Mutex<Run>,
    has_children: bool,
    sandbox: Sandbox,
}

struct Run {
    command: Command,
    child: Child,
}

impl Process {
    fn run(&self) -> MutexGuard<'_, Run> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes freezing, thawing and killing it do the same to the processes that it has started.
    #[must_use]
    pub fn with_children(mut self) -> Self {
        self.has_children = true;
        self
    }

    /// Stops it, so that it neither starts nor reaps a child, and then sends `signal` to each.
    fn signal_children(&self, signal: Signal) {
        if !self.has_children || !self.is_running() {
            return;
        }
        self.signal(Signal::SIGSTOP);
        for task in std::fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(task.path().join("children")).unwrap_or_default();
            for child in children.split_whitespace().flat_map(str::parse) {
                let _ = kill(Pid::from_raw(child), signal);
            }
        }
    }

    /// The name it was spawned under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The id of its latest run.
    pub fn pid(&self) -> u32 {
        self.run().child.id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.run().child.try_wait().ok().flatten()
    }

    /// Whether it has not ended. A frozen process counts as running.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    fn signal(&self, signal: Signal) {
        // The lock keeps the child unreaped between the check and the signal, so the id is still its own.
        let mut run = self.run();
        if let Ok(None) = run.child.try_wait() {
            let _ = kill(Pid::from_raw(run.child.id().cast_signed()), signal);
        }
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&self) {
        self.signal_children(Signal::SIGKILL);
        let mut run = self.run();
        let _ = run.child.kill();
        let _ = run.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the exit.
    pub async fn interrupt(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGINT);
        self.wait().await
    }

    /// Waits for the exit.
    pub async fn wait(&self) -> Result<ExitStatus> {
        retry(&format!("{} to exit", self.name), || async { self.exit_status().ok_or("it still runs") }).await
    }

    /// Stops it in its tracks with SIGSTOP. Its sockets stay open.
    pub fn freeze(&self) {
        self.signal_children(Signal::SIGSTOP);
        self.signal(Signal::SIGSTOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal_children(Signal::SIGCONT);
        self.signal(Signal::SIGCONT);
    }

    /// Kills it if it runs, and starts the same command again.
    pub fn respawn(&self) -> Result<()> {
        self.kill();
        let mut run = self.run();
        run.child = start(&mut run.command)?;
        Ok(())
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// A command with its program and environment, and its arguments as `edit` leaves them.
    pub(crate) fn command_like(&self, edit: impl FnOnce(&mut Vec<std::ffi::OsString>)) -> Command {
        let model = &self.run().command;
        let (mut command, mut args) =
            (Command::new(model.get_program()), model.get_args().map(Into::into).collect());
        edit(&mut args);
        command.args(args);
        for (name, value) in model.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// All that it has logged, over all its runs.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(self.sandbox.log_path(&self.name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The last lines of its log.
    pub fn log_tail(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.sandbox.log_path(&self.name)).and_then(|mut log| {
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
            log.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)
        });
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    /// Fails, with the end of the log, if the process has ended.
    pub fn ensure_running(&self) -> Result<()> {
        match self.exit_status() {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status}):\n{}", self.name, self.log_tail()),
        }
    }

    /// Waits until `probe` succeeds, but not for a process that has ended.
    pub(crate) async fn until_ready<F: Future<Output = Result<()>>>(
        &self,
        probe: impl Fn() -> F,
    ) -> Result<()> {
        let settled = || async { if self.is_running() { probe().await } else { Ok(()) } };
        let ready = retry(&format!("{} to start", self.name), settled).await;
        self.ensure_running()?;
        ready.with_context(|| self.log_tail())
    }
}

// Not derived: the command's environment holds secrets.
impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Process").field("name", &self.name).field("pid", &self.pid()).finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- end of the log of {} ----\n{}", self.name, self.log_tail());
        }
    }
}
