//! `rscctl demo`: sends records through a real cluster while breaking it, then checks the promises.
//!
//! It succeeds only if every fault took place and every check held.

mod check;
mod records;
mod screen;
mod stage;
mod story;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use self::check::Verdict;
use self::records::Row;
use self::screen::Screen;
use self::stage::{CONSUMERS, FIRST_SHARDS, Stage};
use crate::dev::LocalCluster;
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
        None => (records::made_up(), "of made-up orders, keyed by customer".into()),
    };
    let mut signals = Signals::catch()?;
    let verdicts = {
        let screen = Screen::new(format);
        screen
            .print(&format!("Redis Stream Coordinator demo: {} {source}\n", count(rows.len(), "record")))?;
        // Either way the branch's processes are dropped, and with that gone, before this returns.
        tokio::select! {
            verdicts = perform(&rows, &screen) => verdicts?,
            () = signals.next() => bail!("interrupted; the demo's processes and files are gone"),
        }
    };

    let failed: Vec<_> =
        verdicts.iter().filter(|verdict| !verdict.held).map(|verdict| verdict.name).collect();
    format.show(
        &json!({ "passed": failed.is_empty(), "records": rows.len(), "checks": verdicts }),
        || {
            let rows = verdicts.iter().map(|verdict| {
                [
                    verdict.name.into(),
                    if verdict.held { "ok" } else { "FAILED" }.into(),
                    verdict.detail.clone(),
                ]
            });
            let farewell = "\n\nEvery promise held. For a cluster of your own, run `rscctl dev`.";
            format!(
                "\n{}{}",
                terminal::table(["CHECK", "RESULT", "DETAIL"], rows),
                if failed.is_empty() { farewell } else { "" }
            )
        },
    )?;
    ensure!(failed.is_empty(), "these checks failed: {}", list(failed));
    Ok(())
}

async fn perform(rows: &[Row], screen: &Screen) -> Result<Vec<Verdict>> {
    let cluster = LocalCluster::start().await?;
    screen.tell(&format!("Started a cluster\n{}", cluster.processes(11)))?;
    let stage = Stage::set(&cluster, rows, screen).await?;
    screen.tell(&format!(
        "Created a stream of {FIRST_SHARDS} shards, and started the consumers {}",
        list(CONSUMERS)
    ))?;

    let played = async {
        let faults = tokio::select! {
            faults = story::play(&stage) => faults?,
            Err(error) = stage.watch() => return Err(error),
        };
        stage.with_frame(Screen::finish)?;
        stage.dismiss_consumers().await?;
        Ok(faults)
    };
    let faults = played.await.inspect_err(|error| {
        if !error.is::<terminal::OutputClosed>() {
            terminal::note(stage.logs());
        }
    })?;
    let stored = records::stored_in(&cluster.redis).await?;
    let promises = check::promises(rows, &stored, &stage.look()?.handled);
    Ok(faults.into_iter().map(check::fault).chain(promises).collect())
}
