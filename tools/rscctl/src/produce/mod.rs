//! `rscctl produce`: sends the records of a file or of standard input.
//!
//! A thread reads, one task enqueues and another awaits the outcomes in input order, with a bounded queue between
//! each two. Every record that was enqueued is in the report, whatever ends the run.

mod backlog;
mod named;
mod report;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use rsc::{Cause, Producer, ProducerBuilder, ProducerName, SendError, StreamName};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::coop::unconstrained;
use tokio_util::sync::CancellationToken;

use self::backlog::{Batches, PendingSend};
use self::named::Import;
use self::report::{Outcome, Report};
use crate::connection::Connection;
use crate::input::{self, BadInput, Input, Place, Syntax};
use crate::limits::{DRAIN_AFTER_SIGNAL, PENDING_LINES, PRODUCE_START};
use crate::signals::Signals;
use crate::terminal::{self, Format, count};

const INTERRUPTED: &str = "interrupted by a signal";
const MAY_REPEAT: &str = "A record of unknown outcome may be stored: sending it again can store it twice.";

#[derive(clap::Args)]
pub(crate) struct Args {
    stream: StreamName,
    /// One record on each line [default: standard input]
    file: Option<PathBuf>,
    /// Read JSON objects, and use this field (a string or a number) of each as its key
    ///
    /// The objects may be one on each line, pretty-printed, or in an array. With --csv, this names a column.
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,
    #[command(flatten)]
    syntax: Syntax,
    /// Number the records by their line under this name, so that running again stores only what is missing
    ///
    /// Every run under a name needs the same input and options. The input may have grown at its end.
    #[arg(long, value_name = "NAME")]
    name: Option<ProducerName>,
    /// How long one record may wait to be stored
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub(crate) async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let source = input::open(args.file.as_deref())?;
    let mut signals = Signals::catch()?;
    if let Some(name) = &args.name {
        let named = |options: ProducerBuilder| options.named(name.as_str()).whole_input().into_future();
        let mut import = Import::new(start(&args, connection, &mut signals, named).await?, args.syntax.csv);
        let (batches, bar) = read(&args, source);
        let ended = import.send(batches, &mut signals).await;
        bar.finish_and_clear();
        return import.report(ended, format);
    }

    let (stop_sending, loss) = (CancellationToken::new(), Arc::new(OnceLock::new()));
    let plain = |options: ProducerBuilder| {
        let (stop_sending, loss) = (stop_sending.clone(), loss.clone());
        let options = options.stop_on_failure().on_data_loss(move |lost| {
            loss.get_or_init(|| lost);
            stop_sending.cancel();
        });
        options.into_future()
    };
    let producer = start(&args, connection, &mut signals, plain).await?;
    let (batches, bar) = read(&args, source);
    let (mut report, mut failure) = send(&producer, batches, &stop_sending, &mut signals).await;
    bar.finish_and_clear();
    if let Some(loss) = loss.get() {
        report.mark_stored_unknown();
        failure = Some(BadInput { place: report.next_place(), cause: loss.to_string() });
    }

    let Some(failure) = failure else {
        return format
            .show(&report, || format!("Stored {} in {}.", count(report.stored(), "record"), args.stream));
    };
    let message = report.fail(failure, Some(MAY_REPEAT));
    fail(&report, message, format)
}

/// Connects, and makes a producer of either kind.
async fn start<T, F: Future<Output = rsc::Result<T>>>(
    args: &Args,
    connection: &Connection,
    signals: &mut Signals,
    make: impl FnOnce(ProducerBuilder) -> F,
) -> Result<T> {
    let start = async {
        // The first record waits for the start too.
        let connect_timeout = args.timeout.clamp(PRODUCE_START.0, PRODUCE_START.1);
        let client = connection.client_builder()?.timeout(connect_timeout).connect().await?;
        anyhow::Ok(make(client.producer(&args.stream).timeout(args.timeout)).await?)
    };
    tokio::select! {
        producer = start => producer.map_err(|error| error.context("nothing was sent")),
        () = signals.next() => bail!("{INTERRUPTED}; nothing was sent"),
    }
}

fn read(args: &Args, (source, size): (Box<dyn Read + Send>, Option<u64>)) -> (Batches, ProgressBar) {
    let typed = args.file.as_deref().is_none_or(|path| *path == *"-") && io::stdin().is_terminal();
    let bar = match size {
        _ if typed => {
            terminal::note("Type one record on each line. Ctrl-D ends.");
            ProgressBar::hidden()
        }
        Some(_) => terminal::progress("{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left", size),
        None => terminal::progress("{spinner} {bytes} read, {bytes_per_sec}", None),
    };
    (read_in_background(Input::keyed(bar.wrap_read(source), &args.syntax, args.key_field.clone())), bar)
}

fn fail(report: &impl Serialize, message: String, format: Format) -> Result<()> {
    if format == Format::Json {
        // The failure matters more than a reader that has gone.
        let _ = format.show(report, String::new);
    }
    Err(anyhow!(message))
}

/// A plain thread, because a read of standard input cannot be cancelled, and must not delay the exit.
fn read_in_background(mut input: Input) -> Batches {
    let (sender, batches) = mpsc::channel(1);
    std::thread::spawn(move || {
        loop {
            let mut batch = Vec::new();
            let read = input.read_batch(&mut batch);
            let more = !batch.is_empty() && sender.blocking_send(Ok(batch)).is_ok();
            if let Err(bad) = read {
                let _ = sender.blocking_send(Err(bad));
                return;
            }
            if !more {
                return;
            }
        }
    });
    batches
}

async fn send(
    producer: &Producer,
    batches: Batches,
    stop_sending: &CancellationToken,
    signals: &mut Signals,
) -> (Report, Option<BadInput>) {
    let stop_waiting = CancellationToken::new();
    let (sent, pending) = mpsc::channel(PENDING_LINES);
    let work = async {
        let enqueuing = async {
            tokio::select! {
                biased;
                () = stop_sending.cancelled() => None,
                ended = backlog::enqueue(producer, batches, sent, stop_sending) => Some(ended),
            }
        };
        tokio::join!(enqueuing, collect_outcomes(pending, stop_sending, &stop_waiting))
    };
    let mut is_interrupted = false;
    let interrupts = async {
        signals.next().await;
        is_interrupted = true;
        stop_sending.cancel();
        let _ = tokio::time::timeout(DRAIN_AFTER_SIGNAL, signals.next()).await;
        stop_waiting.cancel();
        std::future::pending().await
    };
    let (ended, (report, failed)) = tokio::select! {
        biased;
        never = interrupts => never,
        done = work => done,
    };
    // `close` checks for lost writes in the shards that got no later record.
    if !is_interrupted {
        tokio::select! {
            _ = producer.close() => {}
            () = signals.next() => {}
        }
    }
    let failure = failed.or_else(|| match ended {
        Some(read) => read.err(),
        None => Some(BadInput { place: report.next_place(), cause: INTERRUPTED.into() }),
    });
    (report, failure)
}

/// Records every outcome. Returns with the first record that failed for a reason of its own, if any failed.
async fn collect_outcomes(
    mut pending: mpsc::Receiver<(Place, PendingSend)>,
    stop_sending: &CancellationToken,
    stop_waiting: &CancellationToken,
) -> (Report, Option<BadInput>) {
    let mut report = Report::default();
    let (mut root, mut consequence) = (None, None);
    while let Some((place, send)) = pending.recv().await {
        let result = tokio::select! {
            biased;
            // Without `unconstrained`, Tokio's cooperative scheduling could make a finished send look pending.
            result = unconstrained(send.outcome()) => match result {
                Some(result) => Some(result),
                // What ended the run is reported as the cause.
                None => {
                    report.add(place, Outcome::NotStored);
                    continue;
                }
            },
            () = stop_waiting.cancelled() => None,
        };
        let (outcome, first_failure, cause) = match result {
            Some(Ok(_)) => {
                report.add(place, Outcome::Stored);
                continue;
            }
            Some(Err(SendError::NotStored(cause @ Cause::EarlierFailure))) => {
                (Outcome::NotStored, &mut consequence, cause.to_string())
            }
            Some(Err(SendError::NotStored(cause))) => (Outcome::NotStored, &mut root, cause.to_string()),
            Some(Err(SendError::Unknown(cause))) => (Outcome::Unknown, &mut root, cause.to_string()),
            None => (Outcome::Unknown, &mut root, format!("{INTERRUPTED} before Redis had answered")),
        };
        report.add(place, outcome);
        first_failure.get_or_insert(BadInput { place, cause });
        stop_sending.cancel();
    }
    (report, root.or(consequence))
}
