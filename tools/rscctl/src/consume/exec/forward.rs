//! Passes on what one command writes to its standard output or error.
//!
//! A command never writes to rscctl's own. So the lines of commands that run at once do not mix, and an output
//! that is closed, full or non-blocking is not mistaken for a fault of the record.

use std::io::{self, ErrorKind};
use std::process::Stdio;

use tokio::net::unix::pipe::{self, Receiver};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use crate::limits::{ERROR_TAIL_BYTES, PIPE_BYTES, READ_BYTES};
use crate::sink::{Sink, Writer, Written};
use crate::terminal::escape;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Every byte is passed on, and the record is handled only if that works.
    Output,
    /// Text for people. If it cannot be shown, the command goes on.
    Errors,
}

pub(super) struct Forwarder {
    kind: Kind,
    /// None once every writer has closed it, or what it carries has nowhere to go.
    pipe: Option<Receiver>,
    sink: Sink,
    /// The sink's lock, held across a line that is too long to buffer.
    writer: Option<OwnedMutexGuard<Writer>>,
    unfinished: Vec<u8>,
    tail: Vec<u8>,
}

impl Forwarder {
    /// The relay, and the command's end of its pipe.
    pub(super) fn open(kind: Kind, sink: &Sink) -> io::Result<(Self, Stdio)> {
        let (theirs, ours) = pipe::pipe()?;
        let (pipe, sink) = (Some(ours), sink.clone());
        let forwarder = Self { kind, pipe, sink, writer: None, unfinished: Vec::new(), tail: Vec::new() };
        Ok((forwarder, theirs.into_blocking_fd()?.into()))
    }

    /// The end of what [`Kind::Errors`] carried.
    pub(super) fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail).trim().to_owned()
    }

    /// Whether a process that the command left in the background can still write.
    pub(super) fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Passes on all that is written until the command has `exited`. If that fails, the pipe is closed, so the
    /// command gets SIGPIPE as it would from rscctl's own output.
    pub(super) async fn follow(&mut self, exited: &CancellationToken) -> io::Result<Written> {
        let passed = self.pass_all(exited, self.kind == Kind::Output).await;
        if !matches!(passed, Ok(Written::All)) {
            self.pipe = None;
        }
        self.writer = None;
        passed
    }

    /// Forwards what background processes write. They may never finish a line, so the sink is not kept locked for them.
    pub(super) async fn linger(mut self) {
        let _ = self.pass_all(&CancellationToken::new(), false).await;
    }

    async fn pass_all(&mut self, exited: &CancellationToken, keeps_lines_whole: bool) -> io::Result<Written> {
        // A background process may never stop writing, and the command's own last bytes fit in the pipe.
        let mut after_exit = 0;
        while let Some(pipe) = self.pipe.as_ref().filter(|_| after_exit < PIPE_BYTES) {
            let has_exited = exited.run_until_cancelled(pipe.readable()).await.transpose()?.is_none()
                || exited.is_cancelled();
            let start = self.unfinished.len();
            let mut read = || {
                let mut buffer = [0; READ_BYTES];
                let read = nix::unistd::read(pipe, &mut buffer)?;
                self.unfinished.extend_from_slice(&buffer[..read]);
                Ok(read)
            };
            // The runtime may learn of the exit before it learns of the last bytes.
            match if has_exited { read() } else { pipe.try_io(read) } {
                Ok(0) => self.pipe = None,
                Ok(read) => after_exit += if has_exited { read } else { 0 },
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if has_exited => break,
                Err(_) => continue,
            }
            let line_end = self.unfinished[start..].iter().rposition(|&byte| byte == b'\n');
            let too_long = (self.unfinished.len() >= READ_BYTES).then_some(self.unfinished.len());
            if let Some(end) = line_end.map(|at| start + at + 1).or(too_long) {
                if self.pass(end).await? == Written::GivenUp {
                    return Ok(Written::GivenUp);
                }
                self.writer.take_if(|_| line_end.is_some() || !keeps_lines_whole);
            }
        }
        if self.unfinished.is_empty() {
            return Ok(Written::All);
        }
        if self.kind == Kind::Errors {
            self.unfinished.push(b'\n');
        }
        self.pass(self.unfinished.len()).await
    }

    async fn pass(&mut self, end: usize) -> io::Result<Written> {
        let rest = self.unfinished.split_off(end);
        let bytes = std::mem::replace(&mut self.unfinished, rest);
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(self.sink.lock().await),
        };
        if self.kind == Kind::Output {
            return writer.write(bytes).await;
        }
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(ERROR_TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(ERROR_TAIL_BYTES));
        let text = Vec::from_iter(String::from_utf8_lossy(&bytes).split('\t').map(escape)).join("\t");
        let _ = writer.write(text.into_bytes()).await;
        Ok(Written::All)
    }
}
