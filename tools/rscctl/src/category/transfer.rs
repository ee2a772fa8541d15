//! Export and import. An import is made of ordinary appends, which are idempotent, so it can be run again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_event_store::{Event, EventStore, Expected, Snapshot};
use serde::Serialize;

use super::lines::{EventLine, ExportLine, FORMAT, Payload, SnapshotLine, Source};
use crate::input::Place;
use crate::limits::{IMPORT_CHUNK, SNAPSHOTS_AT_ONCE};
use crate::stdio;
use crate::terminal::{self, Format, count, escape, output_error};

#[derive(Default, Serialize)]
struct Totals {
    commits: u64,
    events: u64,
    snapshots: u64,
}

impl Totals {
    fn lines(&self) -> u64 {
        self.commits + self.snapshots
    }

    fn text(&self) -> String {
        let Self { commits, events, snapshots } = *self;
        format!(
            "{} in {}, and {}",
            count(events, "event"),
            count(commits, "commit"),
            count(snapshots, "snapshot")
        )
    }
}

pub(super) async fn export(store: &EventStore, path: Option<PathBuf>, format: Format) -> Result<()> {
    let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
        let totals = write_all(store, stdio::stdout(), output_error).await?;
        terminal::note(format!("Exported {}.", totals.text()));
        return Ok(());
    };
    let file = File::create_new(&path).with_context(|| format!("cannot create {path:?}"))?;
    let written = async {
        let totals = write_all(store, &file, Into::into).await?;
        anyhow::Ok(file.sync_all().map(|()| totals)?)
    };
    let totals = written.await.with_context(|| format!("{path:?} is incomplete"))?;
    format.show(&totals, || format!("Exported {}.", totals.text()))
}

async fn write_all(
    store: &EventStore,
    to: impl Write,
    failed: fn(std::io::Error) -> anyhow::Error,
) -> Result<Totals> {
    let (mut to, mut totals) = (BufWriter::new(to), Totals::default());
    let mut write =
        |line: ExportLine| writeln!(to, "{}", escape(&serde_json::to_string(&line)?)).map_err(failed);
    write(ExportLine {
        format: Some(FORMAT),
        category: Some(store.name().to_string()),
        ..ExportLine::default()
    })?;

    // The current bucket's aggregates, each with the last version exported.
    let (mut commits, mut bucket, mut versions) =
        (pin!(store.commits()), None, BTreeMap::<Arc<str>, u64>::new());
    loop {
        let commit = commits.try_next().await?;
        if commit.as_ref().map(|commit| commit.bucket) != bucket {
            let reads = std::mem::take(&mut versions).into_iter().map(|(aggregate, written)| async move {
                // A snapshot taken during the export can be ahead of the exported events.
                let snapshot = store.read_snapshot(&aggregate).await?.filter(|it| it.version <= written);
                anyhow::Ok(snapshot.map(|snapshot| (aggregate, snapshot)))
            });
            let mut snapshots = stream::iter(reads).buffered(SNAPSHOTS_AT_ONCE);
            while let Some(found) = snapshots.try_next().await? {
                let Some((aggregate, Snapshot { version, schema_version, payload })) = found else {
                    continue;
                };
                totals.snapshots += 1;
                write(ExportLine {
                    aggregate: Some(aggregate.to_string()),
                    version: Some(version),
                    snapshot: Some(SnapshotLine { schema_version, payload: Payload(payload) }),
                    ..ExportLine::default()
                })?;
            }
        }
        let Some(commit) = commit else { break };
        let events = commit.events.len() as u64;
        (bucket, totals.commits, totals.events) =
            (Some(commit.bucket), totals.commits + 1, totals.events + events);
        versions.insert(commit.aggregate.clone(), commit.first_version + events - 1);
        write(ExportLine {
            aggregate: Some(commit.aggregate.to_string()),
            version: Some(commit.first_version),
            events: Some(commit.events.into_iter().map(EventLine::from).collect()),
            ..ExportLine::default()
        })?;
    }
    write(ExportLine { end: Some(totals.lines()), ..ExportLine::default() })?;
    to.flush().map_err(failed)?;
    Ok(totals)
}

enum Step {
    Append { after: u64, events: Vec<Event> },
    Snapshot(Snapshot),
}

/// Lines that are read and not yet stored, with their places, by aggregate.
type Chunk = BTreeMap<String, Vec<(Place, Step)>>;

struct Import {
    source: Source,
    totals: Totals,
    /// While inside an export: how many lines were imported before its header.
    began_at: Option<u64>,
}

pub(super) async fn import(store: &EventStore, source: Source, format: Format) -> Result<()> {
    let mut import = Import { source, totals: Totals::default(), began_at: None };
    let bar = terminal::progress("Imported {human_pos} events", None);
    let imported = loop {
        let mut chunk = Chunk::new();
        let more = import.read_chunk(&mut chunk);
        let stored =
            join_all(chunk.into_iter().map(|(aggregate, steps)| store_steps(store, aggregate, steps))).await;
        bar.set_position(import.totals.events);
        match (stored.into_iter().filter_map(Result::err).min_by_key(|(place, _)| place.first), more) {
            (Some((place, error)), _) => break Err(anyhow!(error).context(place)),
            (None, Ok(true)) => {}
            (None, ended) => break ended,
        }
    };
    drop(bar);
    flush_relay(store).await;
    imported.map_err(|error| match import.totals.lines() {
        0 => error,
        _ => anyhow!("{error:#}; all before that is stored, and it is safe to import it again"),
    })?;
    format.show(&import.totals, || format!("Imported {}.", import.totals.text()))
}

impl Import {
    /// Says whether more follows. On an error, `chunk` still has the lines before the bad one.
    fn read_chunk(&mut self, chunk: &mut Chunk) -> Result<bool> {
        let full = (self.totals.lines() + IMPORT_CHUNK.0, self.source.bytes + IMPORT_CHUNK.1);
        while self.totals.lines() < full.0 && self.source.bytes < full.1 {
            let Some(line) = self.source.next()? else {
                ensure!(self.began_at.is_none(), "the export is cut short after {}", self.source.place);
                ensure!(self.source.bytes > 0, "the input is empty");
                return Ok(false);
            };
            if let Some((aggregate, step)) = self.take(line).context(self.source.place)? {
                chunk.entry(aggregate).or_default().push((self.source.place, step));
            }
        }
        Ok(true)
    }

    fn take(&mut self, line: ExportLine) -> Result<Option<(String, Step)>> {
        let ExportLine { format, aggregate, version, events, snapshot, end, category: _ } = line;
        let (place, lines) = (aggregate.zip(version), self.totals.lines());
        match (format, place, events, snapshot, end) {
            (Some(format), None, None, None, None) => {
                ensure!(
                    format == FORMAT,
                    "the export has format {format}, and this release reads format {FORMAT}"
                );
                ensure!(
                    self.began_at.replace(lines).is_none(),
                    "another export begins before the last has ended"
                );
            }
            (None, None, None, None, Some(end)) => {
                let found = lines - self.began_at.take().unwrap_or(0);
                ensure!(found == end, "the export had {end} commits and snapshots, and {found} are here");
            }
            (None, Some((aggregate, version)), Some(events), None, None) => {
                let after = version.checked_sub(1).context("versions start at 1")?;
                let events =
                    events.into_iter().map(|event| event.into_event(true)).collect::<Result<Vec<_>>>()?;
                self.totals.commits += 1;
                self.totals.events += events.len() as u64;
                return Ok(Some((aggregate, Step::Append { after, events })));
            }
            (
                None,
                Some((aggregate, version)),
                None,
                Some(SnapshotLine { schema_version, payload }),
                None,
            ) => {
                self.totals.snapshots += 1;
                return Ok(Some((
                    aggregate,
                    Step::Snapshot(Snapshot { version, schema_version, payload: payload.0 }),
                )));
            }
            _ => bail!("it needs `aggregate` and `version`, and either `events` or `snapshot`"),
        }
        Ok(None)
    }
}

async fn store_steps(
    store: &EventStore,
    aggregate: String,
    steps: Vec<(Place, Step)>,
) -> Result<(), (Place, rsc_event_store::Error)> {
    for (place, step) in steps {
        let stored = match step {
            Step::Append { after, events } => {
                store.append(&aggregate, Expected::Exact(after), &events).await.map(drop)
            }
            Step::Snapshot(snapshot) => store.save_snapshot(&aggregate, &snapshot).await.map(drop),
        };
        stored.map_err(|error| (place, error))?;
    }
    Ok(())
}

/// Waits briefly for the relay to copy new commits to the feed, before the process exits. The commits are stored either
/// way.
pub(super) async fn flush_relay(store: &EventStore) {
    if let Err(error) = store.clone().with_timeout(crate::limits::RELAY_WAIT).flush().await {
        terminal::note(format!("warning: {error}. Any running projection or appender will relay them"));
    }
}
