//! What exists once in a process: the runtime, the logs and the metrics.
//!
//! A forked child has its parent's memory without its threads, so any lock there may be held for ever, and its sockets are
//! still the parent's. The child therefore gets a new [`Process`], and never touches or drops what belongs to the old one.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{Error, Kind, Result};
use crate::limits::{EXIT_TIMEOUT, RUNTIME_THREADS};
use crate::logs::Logs;
use crate::meters::{Meters, Sample};

/// The state of one process. It is never dropped.
pub struct Process {
    id: u32,
    /// Set only in a forked child. A chain needs no lock.
    child: OnceLock<Box<Process>>,
    runtime: OnceLock<std::io::Result<Runtime>>,
    logs: Logs,
    meters: Meters,
    pub(crate) scope: Scope,
}

/// Tasks that end together.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) stop: CancellationToken,
    pub(crate) running: TaskTracker,
}

/// The consumers and producers of a client, or of the process.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) consumers: Tasks,
    pub(crate) producers: Tasks,
}

impl Scope {
    pub(crate) fn child(&self) -> Self {
        let child = |of: &Tasks| Tasks { stop: of.stop.child_token(), running: TaskTracker::new() };
        Self { consumers: child(&self.consumers), producers: child(&self.producers) }
    }

    /// Consumers end first, as their handlers may still send.
    pub(crate) async fn close(&self) {
        for tasks in [&self.consumers, &self.producers] {
            tasks.stop.cancel();
            tasks.running.close();
            tasks.running.wait().await;
        }
    }
}

impl Process {
    /// This process. A host that can fork calls this in the child, which is what makes the parent's objects fail there.
    pub fn current() -> &'static Self {
        static FIRST: OnceLock<Box<Process>> = OnceLock::new();
        let id = std::process::id();
        let new = || {
            Box::new(Self {
                id,
                child: OnceLock::new(),
                runtime: OnceLock::new(),
                logs: Logs::default(),
                meters: Meters::default(),
                scope: Scope::default(),
            })
        };
        let mut last = FIRST.get_or_init(|| {
            crate::logs::install(|| &Self::current().logs);
            crate::meters::install(|| &Self::current().meters);
            new()
        });
        while let Some(child) = last.child.get() {
            last = child;
        }
        if last.id == id { last } else { last.child.get_or_init(new) }
    }

    /// Fails in a child of this process. It costs one read of memory.
    pub fn check(&self) -> Result<()> {
        if !self.is_parent() {
            return Ok(());
        }
        let cause = "this client was made before the process forked, and its threads and connections are the \
                     parent's; make a new client in the child";
        Err(Error::new(Kind::Forked, cause))
    }

    fn is_parent(&self) -> bool {
        self.child.get().is_some()
    }

    /// The runtime, which starts at its first use.
    pub fn runtime(&self) -> Result<&Runtime> {
        self.check()?;
        let runtime = self.runtime.get_or_init(|| {
            let mut builder = Builder::new_multi_thread();
            if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                builder.worker_threads(cores.min(RUNTIME_THREADS));
            }
            builder.thread_name("rsc").enable_all().build()
        });
        runtime.as_ref().map_err(|error| Error::new(Kind::Internal, format!("cannot start threads: {error}")))
    }

    /// The SDK's log records, which wait here for the host.
    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    /// The present value of every metric, in order of name.
    pub fn metrics(&self) -> Vec<Sample> {
        self.meters.samples()
    }

    /// Closes every client that is still open, and blocks until then or for [`EXIT_TIMEOUT`]. Call it when the host exits.
    pub fn exit(&self) {
        let (Ok(()), Some(Ok(runtime))) = (self.check(), self.runtime.get()) else { return };
        if runtime.block_on(async { tokio::time::timeout(EXIT_TIMEOUT, self.scope.close()).await }).is_err() {
            tracing::error!(
                "exiting with records that may not be stored or committed, after {EXIT_TIMEOUT:?}"
            );
        }
    }
}

/// A value that belongs to one process. In a forked child it cannot be reached, and is never dropped.
pub struct Local<T> {
    process: &'static Process,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> Local<T> {
    /// Ties `value` to `process`.
    pub fn new(process: &'static Process, value: T) -> Self {
        Self { process, value: Some(value) }
    }

    /// The process that it belongs to.
    pub fn process(&self) -> &'static Process {
        self.process
    }

    /// The value, unless the process has forked.
    pub fn get(&self) -> Result<&T> {
        self.process.check().map(|()| self.value.as_ref().expect("it is not being dropped"))
    }

    /// The same, to change it.
    pub fn get_mut(&mut self) -> Result<&mut T> {
        self.process.check().map(|()| self.value.as_mut().expect("it is not being dropped"))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process.is_parent() {
            std::mem::forget(self.value.take());
        }
    }
}
