//! The one file that every process of a run appends its events to.
//!
//! An event is one unbuffered write, so once `record` has returned, `kill -9` cannot lose it. A kill can tear
//! the write itself. Each event therefore begins its own line, and a torn one is of an act that never began
//! or of an outcome that stays unknown.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;

use super::event::{Event, Kind};
use super::ids::{ProcessId, Time};

pub(crate) fn now() -> Time {
    let time = ClockId::CLOCK_MONOTONIC.now().expect("every system has a monotonic clock");
    Duration::from(time).as_micros() as Time
}

#[derive(Clone)]
pub(crate) struct Journal {
    file: Arc<File>,
    by: ProcessId,
}

impl Journal {
    /// The exit code of a process that could not write: the fault is the machine's.
    pub(crate) const UNWRITABLE: i32 = 2;

    pub(crate) fn open(path: &Path, by: ProcessId) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        Ok(Self { file: Arc::new(file.with_context(|| format!("cannot open {}", path.display()))?), by })
    }

    /// Records an event and returns its time. A process that cannot must not act, so it exits.
    pub(crate) fn record(&self, kind: Kind) -> Time {
        let event = Event { at: now(), by: self.by, kind };
        let line = format!("\n{}\n", serde_json::to_string(&event).expect("an event is plain data"));
        if let Err(error) = (&*self.file).write_all(line.as_bytes()) {
            eprintln!("error: cannot write the history: {error}");
            std::process::exit(Self::UNWRITABLE);
        }
        event.at
    }
}

/// Follows a journal as it grows.
pub(crate) struct Tail {
    file: File,
    unfinished: Vec<u8>,
}

impl Tail {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: File::open(path)?, unfinished: Vec::new() })
    }

    /// The events since the last call, in the order written.
    pub(crate) fn read(&mut self) -> Result<Vec<Event>> {
        self.file.read_to_end(&mut self.unfinished)?;
        let whole = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let mut events = Vec::new();
        for line in self.unfinished[..whole].split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            match serde_json::from_slice(line) {
                Ok(event) => events.push(event),
                Err(torn) if torn.is_eof() => {}
                Err(error) => return Err(error).context("the journal is damaged"),
            }
        }
        self.unfinished.drain(..whole);
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_torn_at_any_byte_costs_only_its_own_event() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (journal, mut tail) = (Journal::open(file.path(), 1).unwrap(), Tail::open(file.path()).unwrap());
        let kind = Kind::NotStored { seq: 12, cause: "a \"café\"\n".into() };
        let line = format!("\n{}", serde_json::to_string(&Event { at: 34, by: 2, kind }).unwrap());
        for length in 0..line.len() {
            (&*journal.file).write_all(&line.as_bytes()[..length]).unwrap();
            assert_eq!(tail.read().unwrap(), []);
            let at = journal.record(Kind::Tick);
            assert_eq!(tail.read().unwrap(), [Event { at, by: 1, kind: Kind::Tick }]);
        }
    }
}
