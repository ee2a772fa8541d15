//! The record of a run: a header line, then one JSON line for each event, in order of time.
//!
//! Verdicts and reports depend on nothing else, so a saved history can be checked again anywhere.

mod cache;
mod describe;
mod event;
mod event_store;
mod ids;
mod journal;
mod peer;
mod pipeline;
mod requests;

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub(crate) use self::cache::{CacheName, CacheOp, Item, Query};
pub(crate) use self::event::*;
pub(crate) use self::event_store::{Expect, Outcome, StoreOp};
pub(crate) use self::ids::{HARNESS, Place, ProcessId, RecordId, Time};
pub(crate) use self::journal::{Journal, Tail, now};
pub(crate) use self::peer::{Contents, Peer, Tag};
pub(crate) use self::pipeline::{PipelineOp, line_id};
pub(crate) use self::requests::{Answer, Asking, Heard, RequestOp};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) seed: u64,
    /// The command line that makes the same choices again.
    pub(crate) command: String,
    /// False if every host was loopback.
    pub(crate) namespaces: bool,
    /// The faults without which the run proves nothing.
    pub(crate) required: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct FirstLine<H> {
    format: u32,
    /// Tells a whole history from one that was cut short.
    events: usize,
    run: H,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) header: Header,
    pub(crate) events: Vec<Event>,
}

impl History {
    pub(crate) fn new(header: Header, mut events: Vec<Event>) -> Self {
        events.sort_by_key(|event| event.at);
        Self { header, events }
    }

    pub(crate) fn start(&self) -> Time {
        self.events.first().map_or(0, |event| event.at)
    }

    pub(crate) fn end(&self) -> Time {
        self.events.last().map_or(0, |event| event.at)
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = BufWriter::new(File::create(path)?);
            let first = FirstLine { format: FORMAT, events: self.events.len(), run: &self.header };
            writeln!(file, "{}", serde_json::to_string(&first)?)?;
            for event in &self.events {
                writeln!(file, "{}", serde_json::to_string(event)?)?;
            }
            Ok(file.flush()?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || Self::parse(BufReader::new(File::open(path)?));
        read().with_context(|| format!("cannot read the history {}", path.display()))
    }

    fn parse(text: impl BufRead) -> Result<Self> {
        let mut lines =
            (1..).zip(text.lines()).filter(|(_, line)| !line.as_ref().is_ok_and(|it| it.trim().is_empty()));
        let first = lines.next().context("it is empty")?.1?;
        let FirstLine::<serde_json::Value> { format, events: count, run } =
            serde_json::from_str(first.trim_start_matches('\u{feff}'))
                .context("it does not begin with the header of a history")?;
        ensure!(format == FORMAT, "it has format {format}, and this program reads format {FORMAT}");
        let events = lines
            .map(|(number, line)| serde_json::from_str(&line?).with_context(|| format!("line {number}")))
            .collect::<Result<Vec<_>>>()?;
        ensure!(events.len() == count, "it has {} events, and its header says {count}", events.len());
        Ok(Self::new(serde_json::from_value(run).context("the header")?, events))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str =
        r#"{"format":1,"events":1,"run":{"seed":7,"command":"","namespaces":true,"required":[]}}"#;
    const TICK: &str = r#"{"at":5,"by":0,"is":"pulse"}"#;

    fn error_of(text: String) -> String {
        format!("{:#}", History::parse(text.as_bytes()).unwrap_err())
    }

    #[test]
    fn a_history_opens_as_an_editor_saves_it() {
        let history = History::parse(format!("\u{feff}{HEADER}\r\n\r\n{TICK}\r\n").as_bytes()).unwrap();
        assert_eq!((history.header.seed, &history.events[0].kind), (7, &Kind::Tick));
    }

    #[test]
    fn a_damaged_history_is_refused_with_the_cause() {
        assert!(error_of(String::new()).contains("empty"));
        assert!(error_of(TICK.into()).contains("header of a history"));
        assert!(error_of(HEADER.into()).contains("has 0 events"));
        assert!(error_of(format!("{HEADER}\n{}", &TICK[..9])).contains("line 2"));
        assert!(error_of(HEADER.replace("\"format\":1", "\"format\":2")).contains("format 2"));
    }
}
