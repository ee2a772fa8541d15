//! `rscctl stream peek`: prints a stream's records without a group.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt};
use rsc::{Error, Peek, StreamName};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::limits::PEEK_WRITE_BYTES;
use crate::record_json::write_line;
use crate::signals::Signals;
use crate::sink::{Sink, Written};
use crate::terminal::{self, escape, output_error};
use crate::time::{Time, time};

#[derive(clap::Args)]
pub(crate) struct Args {
    stream: StreamName,
    /// Only the records with this key
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    key: Option<OsString>,
    /// Only records stored then or later: 2026-01-31T09:00:00Z, or an age such as 2h by Redis's clock
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only records stored before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Wait for new records, until Ctrl-C, --until or --max
    #[arg(long, short)]
    follow: bool,
}

pub(super) async fn run(args: Args, connection: &Connection) -> Result<()> {
    let (mut signals, max) = (Signals::catch()?, args.max.unwrap_or(u64::MAX));
    let records = tokio::select! {
        records = start(args, connection) => records?,
        () = signals.next() => return Ok(()),
    };
    let stop = CancellationToken::new();
    let interrupts = async {
        signals.next().await;
        stop.cancel();
        signals.next().await;
        bail!("stopped before the last records were written")
    };
    tokio::select! {
        result = print(records, max, &stop) => result,
        result = interrupts => result,
    }
}

async fn start(args: Args, connection: &Connection) -> Result<Peek> {
    let client = connection.client().await?;
    let mut peek = client.peek(&args.stream).follow(args.follow);
    if let Some(key) = args.key {
        peek = peek.key(key.into_vec());
    }
    if let Some(since) = args.since {
        peek = peek.since(since.resolve(&client.admin(), args.stream.as_str()).await?);
    }
    if let Some(until) = args.until {
        peek = peek.until(until.resolve(&client.admin(), args.stream.as_str()).await?);
    }
    Ok(peek.await?)
}

async fn print(mut records: Peek, max: u64, stop: &CancellationToken) -> Result<()> {
    let stalled = "standard output is not being read";
    let stdout = Sink::new(stalled, io::stdout(), stop.clone()).context("cannot use standard output")?;
    let (mut stdout, is_terminal) = (stdout.lock().await, io::stdout().is_terminal());
    let (mut left, mut is_whole) = (max, true);
    while left > 0 {
        let Some(mut next) = stop.run_until_cancelled(records.next()).await else { return Ok(()) };
        if next.is_none() {
            break;
        }
        // Takes what is ready, so that a write has many lines and no line waits for the next.
        let mut lines = Vec::new();
        while let Some(Ok(record)) = next.take_if(|next| next.is_ok()) {
            write_line(&mut lines, record.shard, record.id, &record.record)?;
            left -= 1;
            if left > 0 && lines.len() < PEEK_WRITE_BYTES {
                next = records.next().now_or_never().flatten();
            }
        }
        if is_terminal {
            lines = escape(&String::from_utf8(lines)?).into_bytes();
        }
        if stdout.write(lines).await.map_err(output_error)? == Written::GivenUp {
            return Ok(());
        }
        match next {
            Some(Err(gap @ (Error::Trimmed { .. } | Error::DamagedBatch { .. }))) => {
                terminal::note(format!("warning: {gap}"));
                is_whole = false;
            }
            Some(Err(error)) => return Err(error.into()),
            _ => {}
        }
    }
    ensure!(is_whole, "some records could not be printed; see the warnings above");
    Ok(())
}
