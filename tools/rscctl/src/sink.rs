//! Standard output or error, shared by all the tasks of a command that prints records.
//!
//! Every write ends at the end of a line if it can, so consumers can share a file or a pipe. A thread of its own
//! does the writing: a pipe can stall for ever, and the consumer must still send heartbeats and be able to leave.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::limits::{FILE_WRITE_BYTES, LAST_WRITE, PIPE_ATOMIC_BYTES};
use crate::stdio::Blocking;
use crate::terminal::note;

#[derive(Clone)]
pub(crate) struct Sink(Arc<Mutex<Writer>>);

pub(crate) struct Writer {
    /// What to say if the output stalls while the command is stopping.
    stall_warning: &'static str,
    jobs: mpsc::Sender<(Vec<u8>, oneshot::Sender<io::Result<()>>)>,
    stop: CancellationToken,
    stalled: bool,
}

/// How a write ended, if the output did not fail.
#[derive(PartialEq)]
#[must_use]
pub(crate) enum Written {
    All,
    /// The command is stopping, and the output's reader is too slow to wait for.
    GivenUp,
}

impl Sink {
    pub(crate) fn new(
        stall_warning: &'static str,
        to: impl AsFd,
        stop: CancellationToken,
    ) -> io::Result<Self> {
        let file = File::from(to.as_fd().try_clone_to_owned()?);
        let most = if file.metadata()?.is_file() { FILE_WRITE_BYTES } else { PIPE_ATOMIC_BYTES };
        let (mut file, (jobs, mut queue)) = (Blocking(file), mpsc::channel(1));
        let writer = Writer { stall_warning, jobs, stop, stalled: false };
        std::thread::Builder::new().spawn(move || {
            while let Some((lines, done)) = queue.blocking_recv() {
                let _ = done.send(write_lines(&mut file, &lines, most));
            }
        })?;
        Ok(Self(Arc::new(Mutex::new(writer))))
    }

    /// Cancel-safe.
    pub(crate) async fn lock(&self) -> OwnedMutexGuard<Writer> {
        self.0.clone().lock_owned().await
    }
}

impl Writer {
    /// If this is cancelled, the lines may be written all the same.
    pub(crate) async fn write(&mut self, lines: Vec<u8>) -> io::Result<Written> {
        if self.stalled {
            return Ok(Written::GivenUp);
        }
        let (done, result) = oneshot::channel();
        let written = async {
            let _ = self.jobs.send((lines, done)).await;
            result.await.map_err(io::Error::other)?
        };
        tokio::select! {
            written = written => return written.map(|()| Written::All),
            () = self.stop.cancelled().then(|()| sleep(LAST_WRITE)) => {}
        }
        self.stalled = true;
        // Standard error may be the same stalled pipe.
        let warning = format!("warning: {}", self.stall_warning);
        tokio::task::spawn_blocking(|| note(warning));
        Ok(Written::GivenUp)
    }
}

/// Writes as many whole lines at once as fit in `most` bytes, and a longer line alone.
fn write_lines(to: &mut impl Write, mut lines: &[u8], most: usize) -> io::Result<()> {
    let is_end = |&byte: &u8| byte == b'\n';
    while !lines.is_empty() {
        let fitting = lines[..most.min(lines.len())].iter().rposition(is_end);
        let end = fitting.or_else(|| lines.iter().position(is_end)).map_or(lines.len(), |end| end + 1);
        to.write_all(&lines[..end])?;
        lines = &lines[end..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_write_ends_within_a_line() {
        struct Writes(Vec<String>);
        impl Write for Writes {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.push(String::from_utf8_lossy(bytes).into());
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut writes = Writes(Vec::new());
        write_lines(&mut writes, b"a\nbb\nc\nlong line\nd\n", 6).unwrap();
        assert_eq!(writes.0, ["a\nbb\n", "c\n", "long line\n", "d\n"]);
    }
}
