//! Writes records as JSON lines. Every write ends at the end of a line, so consumers can share a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::FutureExt;
use rsc::{EntryId, Message, ShardIndex};
use serde::{Serialize, Serializer};
use tokio::sync::Mutex;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::idle::Activity;
use crate::limits::{FILE_WRITE_BYTES, LAST_WRITE, PIPE_ATOMIC_BYTES};
use crate::terminal::{escape, note, output_error};

#[derive(Clone)]
pub(super) struct Output {
    /// Standard output without its line buffer, which would split writes.
    file: Arc<Mutex<File>>,
    is_file: bool,
    is_terminal: bool,
    activity: Arc<Activity>,
    stop: CancellationToken,
}

/// How a write ended, if the output did not fail.
#[derive(PartialEq)]
#[must_use]
pub(super) enum Written {
    All,
    /// The consumer is leaving, and the output's reader is too slow to wait for.
    GivenUp,
}

impl Output {
    pub(super) fn stdout(activity: Arc<Activity>, stop: CancellationToken) -> Result<Self> {
        let file =
            File::from(io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?);
        let (is_file, is_terminal) = (file.metadata()?.is_file(), file.is_terminal());
        Ok(Self { file: Arc::new(Mutex::new(file)), is_file, is_terminal, activity, stop })
    }

    pub(super) async fn write(&self, messages: impl IntoIterator<Item = &Message>) -> Result<Written> {
        let mut lines = Vec::new();
        for message in messages {
            let (key, fields) = (message.key().map(Text::of), Fields(message.fields()));
            serde_json::to_writer(
                &mut lines,
                &Line { shard: message.shard(), id: message.id(), key, fields },
            )?;
            lines.push(b'\n');
        }
        if self.is_terminal {
            lines = escape(&String::from_utf8(lines)?).into_bytes();
        }

        let _busy = self.activity.writing();
        // A consumer that is leaving still writes what it can at once, but joins no queue.
        let mut file = tokio::select! {
            biased;
            file = self.file.clone().lock_owned() => file,
            () = self.stop.cancelled() => return Ok(Written::GivenUp),
        };
        let written = if self.is_file {
            block_in_place(|| write_lines(&mut *file, &lines, FILE_WRITE_BYTES))
        } else {
            // A pipe can stall for ever, and the consumer must still be able to leave.
            tokio::select! {
                written = spawn_blocking(move || write_lines(&mut *file, &lines, PIPE_ATOMIC_BYTES)) => written?,
                () = self.stop.cancelled().then(|()| sleep(LAST_WRITE)) => {
                    note("warning: standard output is not being read; the group will get the last lines again");
                    return Ok(Written::GivenUp);
                }
            }
        };
        written.map(|()| Written::All).map_err(output_error)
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

#[derive(Serialize)]
struct Line<'a> {
    shard: ShardIndex,
    id: EntryId,
    key: Option<Text<'a>>,
    fields: Fields<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Text<'a> {
    Utf8(&'a str),
    Binary { base64: String },
}

impl<'a> Text<'a> {
    pub(crate) fn of(bytes: &'a Bytes) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) }, Self::Utf8)
    }
}

pub(crate) struct Fields<'a>(pub(crate) &'a [(Bytes, Bytes)]);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| {
            // JSON allows only a string as a name.
            let name = match Text::of(name) {
                Text::Utf8(name) => std::borrow::Cow::Borrowed(name),
                Text::Binary { base64 } => format!("base64:{base64}").into(),
            };
            (name, Text::of(value))
        }))
    }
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

    #[test]
    fn names_and_values_that_are_not_text_are_base64() {
        let fields = [("a".into(), "é".into()), (Bytes::from_static(b"\xff"), Bytes::from_static(b"\xfe"))];
        let json = serde_json::to_string(&Fields(&fields)).unwrap();
        assert_eq!(json, r#"{"a":"é","base64:/w==":{"base64":"/g=="}}"#);
    }
}
