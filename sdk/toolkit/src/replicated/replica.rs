//! Keeps a local copy in step with its log, and makes a write wait until the copy shows it.
//!
//! The copy changes only by applying the log or by loading a snapshot, for our own writes too. So all copies
//! go through the states that Redis went through, and converge.

use std::sync::{Arc, LazyLock, RwLockReadGuard};
use std::time::Duration;

use bytes::Bytes;
use rsc_redis::{ConnectionKind, ErrorKind, Script};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::change::Changes;
use super::copy::{Contents, LocalCopy};
use crate::codec;
use crate::error::{Error, Result};
use crate::limits;
use crate::log::{Log, Position, Reader, Step, Writer, Written};
use crate::scripts::log_script;

static LOAD: LazyLock<Script> = LazyLock::new(|| log_script(include_str!("../lua/load.lua")));

/// A structure as Redis has it now.
pub(super) async fn snapshot(log: &Log) -> Result<(Position, Vec<Bytes>)> {
    let (position, stored): (Bytes, _) = log.run(ConnectionKind::Read, &log.call(&LOAD, &[])).await?;
    Ok((Position::parse(&position)?, stored))
}

/// How far a copy has caught up.
struct Progress {
    position: Position,
    /// It has all that was written before this.
    current: Instant,
    /// Why it has not caught up further.
    failure: Option<Error>,
}

/// A copy and the task that keeps it in step, which ends with the last handle or listener.
pub(super) struct Replica<M: Contents> {
    pub writer: Writer,
    copy: Arc<LocalCopy<M>>,
    progress: watch::Receiver<Progress>,
    poll_now: Arc<Notify>,
    _following: AbortOnDropHandle<()>,
}

impl<M: Contents> Replica<M> {
    pub(super) async fn open(writer: Writer) -> Result<Arc<Self>> {
        let log = writer.log().clone();
        let (reader, copy) = (log.reader().await?, Arc::<LocalCopy<M>>::default());
        let poll_now = reader.poll_trigger();
        let (report, progress) = watch::channel(Progress {
            position: Position::default(),
            current: Instant::now(),
            failure: None,
        });
        let mut follower = Follower { log: log.clone(), reader, copy: copy.clone(), report };
        follower.install(log.namespace().retry(|| load(&log)).await?);
        let _following = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        Ok(Arc::new(Self { writer, copy, progress, poll_now, _following }))
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, M> {
        self.copy.read()
    }

    pub(super) fn staleness(&self) -> Duration {
        self.progress.borrow().current.elapsed()
    }

    pub(super) fn listen(self: &Arc<Self>, base: Option<M>) -> Changes<M::Key, M::Value> {
        let (replica, mailbox) = (self.clone(), self.copy.listen(base));
        Changes(Box::new(move |context| replica.copy.poll(&mailbox, context)))
    }

    /// Runs an operation, waits until the copy shows it, and gives its result.
    pub(super) async fn write(&self, parts: &[&[u8]]) -> Result<Bytes> {
        let Written { position, result } = self.writer.write(&codec::pack(parts)).await?;
        self.wait_until_applied(position).await;
        Ok(result)
    }

    /// Runs operations in order, waits until the copy shows them, and adds up their results.
    pub(super) async fn write_all(&self, operations: Vec<Vec<u8>>) -> Result<usize> {
        let mut outcomes = Vec::with_capacity(operations.len());
        for operation in operations {
            outcomes.push(self.writer.submit(&operation).await?);
        }
        let (mut sum, mut last) = (0, None);
        for outcome in outcomes {
            let Written { position, result } = outcome.await?;
            (sum, last) = (sum + codec::parse(&result).unwrap_or(0), Some(position));
        }
        if let Some(position) = last {
            self.wait_until_applied(position).await;
        }
        Ok(sum)
    }

    pub(super) fn queue(&self, parts: &[&[u8]]) -> Result<()> {
        self.writer.try_enqueue(&codec::pack(parts))
    }

    /// Waits until the copy has all that was written before now.
    pub(super) async fn sync(&self) -> Result<()> {
        self.catch_up(Instant::now(), |_| false).await
    }

    /// Waits until the copy has reached `position`. If it cannot, the write that ended there has still succeeded.
    async fn wait_until_applied(&self, position: Position) {
        let (now, mut progress) = (Instant::now(), self.progress.clone());
        let reached = |progress: &Progress| progress.position.covers(position);
        if timeout(limits::NOTIFICATION_WAIT, progress.wait_for(reached)).await.is_err() {
            _ = self.catch_up(now, reached).await;
        }
    }

    async fn catch_up(&self, to: Instant, enough: impl Fn(&Progress) -> bool) -> Result<()> {
        let (mut progress, limit) = (self.progress.clone(), self.writer.log().namespace().timeout);
        let done = |progress: &Progress| progress.current >= to || enough(progress);
        let refused =
            |progress: &Progress| progress.failure.as_ref().is_some_and(|error| !error.is_retryable());
        self.poll_now.notify_one();
        _ = timeout(limit, progress.wait_for(|progress| done(progress) || refused(progress))).await;
        let progress = progress.borrow();
        if done(&progress) {
            return Ok(());
        }
        let late =
            || rsc_redis::Error::new(ErrorKind::Timeout, format_args!("the limit is {limit:?}")).into();
        Err(progress.failure.clone().unwrap_or_else(late))
    }
}

/// A snapshot, and when it was asked for.
async fn load<M: Contents>(log: &Log) -> Result<(M, Position, Instant)> {
    let sent = Instant::now();
    let (position, stored) = snapshot(log).await?;
    let decoding = tokio::task::spawn_blocking(move || M::load(stored));
    let contents =
        decoding.await.map_err(|_| Error::Config("decoding a structure panicked or was stopped".into()))?;
    Ok((contents, position, sent))
}

struct Follower<M: Contents> {
    log: Log,
    reader: Reader,
    copy: Arc<LocalCopy<M>>,
    report: watch::Sender<Progress>,
}

impl<M: Contents> Follower<M> {
    async fn run(mut self) {
        loop {
            match self.reader.next().await {
                Step::Entry(entry) => {
                    let position = entry.after;
                    match self.copy.apply(entry, self.log.namespace().origin) {
                        Some(()) => self.report.send_modify(|progress| progress.position = position),
                        None => self.reload().await,
                    }
                }
                Step::Lagged(_) | Step::Reset => self.reload().await,
                Step::CaughtUp(instant) => {
                    self.report
                        .send_modify(|progress| (progress.current, progress.failure) = (instant, None));
                }
                Step::Failed(error) => self.report.send_modify(|progress| progress.failure = Some(error)),
            }
        }
    }

    async fn reload(&mut self) {
        let mut backoff = limits::RETRY_BACKOFF;
        loop {
            match load(&self.log).await {
                Ok(loaded) => return self.install(loaded),
                Err(error) => self.report.send_modify(|progress| progress.failure = Some(error)),
            }
            sleep(backoff.next_jittered()).await;
        }
    }

    fn install(&mut self, (contents, position, current): (M, Position, Instant)) {
        self.copy.replace(contents);
        self.reader.seek(position);
        self.report.send_replace(Progress { position, current, failure: None });
    }
}
