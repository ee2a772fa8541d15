//! `rscctl demo`: sends records through a real cluster while breaking it, then checks the promises.
//!
//! It succeeds only if every fault took place and every check held.

mod check;
mod cluster;
mod harness;
mod key_order;
mod records;
mod scenario;
mod screen;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use self::check::CheckResult;
pub(crate) use self::cluster::{COORDINATOR_COMMAND, LocalCluster};
use self::harness::{CONSUMERS, FIRST_SHARDS, Harness};
use self::records::Row;
use self::screen::Screen;
use crate::input::Syntax;
use crate::signals::Signals;
use crate::terminal::{self, Format, count, list};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// JSON objects: one on each line, pretty-printed or in an array [default: made-up orders]
    #[arg(requires = "key_field")]
    file: Option<PathBuf>,
    /// The field (a string or a number) whose records must stay in order
    #[arg(long, value_name = "FIELD", requires = "file")]
    key_field: Option<String>,
    #[command(flatten)]
    syntax: Syntax,
}

pub(crate) async fn run(args: Args, format: Format) -> Result<()> {
    let (rows, source) = match args.file.zip(args.key_field) {
        Some((file, field)) => (
            records::from_file(&file, &args.syntax, field.clone())?,
            format!("from {file:?}, keyed by {field:?}"),
        ),
        None => (records::sample_orders(), "of made-up orders, keyed by customer".into()),
    };
    let mut signals = Signals::catch()?;
    let results = {
        let screen = Screen::new(format);
        screen
            .print(&format!("Redis Stream Coordinator demo: {} {source}\n", count(rows.len(), "record")))?;
        // Either way the branch's processes are dropped, and with that gone, before this returns.
        tokio::select! {
            results = run_scenario(&rows, &screen) => results?,
            () = signals.next() => bail!("interrupted; the demo's processes and files are gone"),
        }
    };

    let failed: Vec<_> = results.iter().filter(|result| !result.held).map(|result| result.name).collect();
    format.show(&json!({ "passed": failed.is_empty(), "records": rows.len(), "checks": results }), || {
        let rows = results.iter().map(|result| {
            [result.name.into(), if result.held { "ok" } else { "FAILED" }.into(), result.detail.clone()]
        });
        let farewell = "\n\nEvery promise held. For a cluster of your own, run `rscctl dev`.";
        format!(
            "\n{}{}",
            terminal::table(["CHECK", "RESULT", "DETAIL"], rows),
            if failed.is_empty() { farewell } else { "" }
        )
    })?;
    ensure!(failed.is_empty(), "these checks failed: {}", list(failed));
    Ok(())
}

async fn run_scenario(rows: &[Row], screen: &Screen) -> Result<Vec<CheckResult>> {
    let cluster = LocalCluster::start().await?;
    screen.event(&format!("Started a cluster\n{}", cluster.processes(11)))?;
    let client = rsc::Client::builder(cluster.coordinators.url()).token(cluster.coordinators.token());
    let client = client.redis(cluster.redis.url()).connect().await?;
    let harness = Harness::start(&cluster, &client, rows, screen).await?;
    screen.event(&format!(
        "Created a stream of {FIRST_SHARDS} shards, and started the consumers {}",
        list(CONSUMERS)
    ))?;

    let ran = async {
        let faults = tokio::select! {
            faults = scenario::run(&harness) => faults?,
            Err(error) = harness.watch() => return Err(error),
        };
        harness.with_frame(Screen::finish)?;
        harness.stop_consumers().await?;
        Ok(faults)
    };
    let show_logs = |error: &anyhow::Error| {
        if !error.is::<terminal::OutputClosed>() {
            terminal::note(harness.logs());
        }
    };
    let faults = ran.await.inspect_err(show_logs)?;
    let stored = records::stored_in(&cluster.redis).await?;
    let promises = check::promises(rows, &stored, &harness.progress()?.handled);
    screen.print("")?;
    let by_key = key_order::run(&client, screen).await.inspect_err(show_logs)?;
    Ok(faults.into_iter().map(check::fault).chain(promises).chain(by_key).collect())
}
