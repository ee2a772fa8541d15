//! `rscctl apply`: brings streams and groups to what a file declares.
//!
//! Nothing is changed until the whole plan is known and allowed. It keeps no state of its own, so a run that
//! failed half-way is finished by the next.

mod file;
mod plan;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use rsc::api::{Change, Create, Update};
use rsc::{Admin, StreamName};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::file::{DeclaredStream, Problems};
use self::plan::{Action, Existing, Pattern, Plan, Pruning, Step};
use crate::connection::{Connection, change};
use crate::limits::{APPLY_SETTLE, APPLY_STREAMS, POLL, SHOWN_PROBLEMS};
use crate::terminal::{self, Format, count};
use crate::{reshard, settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOML file of [[stream]] and [[stream.group]] tables, or - for standard input
    file: PathBuf,
    /// Show the plan and change nothing; exit with 3 unless it is empty
    #[arg(long, visible_alias = "dry-run")]
    check: bool,
    #[command(flatten)]
    pruning: Pruning,
    /// Do not ask before a deletion, or a change that can drop unread records
    #[arg(long, short)]
    yes: bool,
    /// Delete although consumers are running
    #[arg(long)]
    force: bool,
    /// Wait for each reshard, as `stream scale --wait` does
    #[arg(long)]
    wait: bool,
}

/// `--check` found that the cluster differs from the file.
#[derive(Debug)]
pub(crate) struct Drift;

impl std::fmt::Display for Drift {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the cluster differs from the file")
    }
}

impl std::error::Error for Drift {}

pub(crate) async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let (name, text) = file::read(&args.file)?;
    let declared = file::parse(&name, &text)?;
    let admin = connection.session()?.builder().timeout(APPLY_SETTLE).connect().await?.admin();
    let existing = survey(&admin, &declared, &args.pruning).await?;
    let mut problems = Problems::default();
    let plan = plan::plan(&declared, existing, &args.pruning, &mut problems);
    let roles = admin.session().await?.roles;
    check_access(&declared, if args.check { &[] } else { &plan.steps }, &roles, &mut problems);
    if !args.check && !args.force {
        check_idle(&plan, &mut problems);
    }
    problems.refuse(&name)?;

    if format == Format::Text {
        terminal::print(describe(&plan, &name))?;
    }
    let scales = plan.steps.iter().filter(|step| matches!(step.action, Action::ScaleStream(_)));
    let forecasts =
        futures_util::stream::iter(scales).map(|step| reshard::forecast(&admin, step.stream.as_str()));
    forecasts.buffered(APPLY_STREAMS).concat().await.iter().for_each(terminal::note);
    let result = if args.check { Ok(()) } else { carry_out(&admin, &plan, &args, &name).await };
    let done = plan.done();
    if format == Format::Json {
        let shown = terminal::print(report(&plan, result.as_ref().err()).to_string());
        result.and(shown)?;
    } else {
        result?;
        if done > 0 {
            terminal::print(format!("Made {}.", count(done, "change")))?;
        }
    }
    if done < plan.steps.len() { Err(Drift.into()) } else { Ok(()) }
}

/// The streams that the run concerns. It gives a reshard that has just begun the time to be published.
async fn survey(
    admin: &Admin,
    declared: &[DeclaredStream],
    pruning: &Pruning,
) -> Result<BTreeMap<StreamName, Existing>> {
    let names = BTreeSet::from_iter(declared.iter().map(|stream| &stream.name.value));
    // A feed goes only with its category, which no file declares.
    let feeds = BTreeSet::from_iter(admin.categories().await?.into_iter().map(|category| category.name));
    let concerns = |name: &StreamName| names.contains(name) || pruning.covers(name) && !feeds.contains(name);
    let deadline = Instant::now() + APPLY_SETTLE;
    let streams = loop {
        let mut streams = admin.streams().await?;
        streams.retain(|stream| concerns(&stream.stream_prefix));
        if streams.iter().all(|stream| plan::unpublished(stream).is_none()) || Instant::now() >= deadline {
            break streams;
        }
        sleep(POLL).await;
    };
    let with_groups = futures_util::stream::iter(streams).map(async |stream| {
        let name = stream.stream_prefix.clone();
        let groups =
            if stream.consumer_groups.is_empty() { Vec::new() } else { admin.groups(name.as_str()).await? };
        anyhow::Ok((name, Existing { stream, groups }))
    });
    with_groups.buffer_unordered(APPLY_STREAMS).try_collect().await
}

/// The coordinator would refuse too, but only after the steps before were made. And a stream that the user may
/// not read would pass for missing.
fn check_access(declared: &[DeclaredStream], steps: &[Step], roles: &[String], problems: &mut Problems) {
    let lacks = |needed: &str, stream: &StreamName| {
        !roles.iter().any(|role| {
            let (role, streams) = role.split_once(':').unwrap_or((role, "*"));
            ["ADMIN", "WRITE", needed].contains(&role)
                && streams.parse::<Pattern>().is_ok_and(|streams| streams.covers(stream))
        })
    };
    let changes = steps.iter().map(|step| ("WRITE", &step.stream, step.line));
    let reads = declared.iter().map(|stream| ("READ", &stream.name.value, Some(stream.name.line)));
    let mut named = BTreeSet::new();
    for (role, stream, line) in changes.chain(reads) {
        if lacks(role, stream) && named.insert(stream) {
            problems.add(line, format!("this user lacks the role {role} on stream `{stream}`"));
        }
    }
}

fn check_idle(plan: &Plan, problems: &mut Problems) {
    for step in &plan.steps {
        if let Action::DeleteGroup { members: members @ 1.., .. }
        | Action::DeleteStream { members: members @ 1.. } = step.action
        {
            let running = count(members, "running consumer");
            problems
                .add(None, format!("cannot {}: it has {running}; stop them, or add --force", step.summary));
        }
    }
}

/// Works on several streams at once, and on each in the plan's order. A step that fails stops its own
/// stream and all deletions. It stops the other streams only if the cluster is down.
async fn carry_out(admin: &Admin, plan: &Plan, args: &Args, file: &str) -> Result<()> {
    let loses = |step: &&Step| {
        step.deletes() || matches!(step.action, Action::UpdateStream { drops_unread: true, .. })
    };
    let losses = plan.steps.iter().filter(loses).count();
    if losses > 0 && !args.yes {
        terminal::confirm(&format!(
            "make {} that can destroy records or positions",
            count(losses, "change")
        ))?;
    }
    let bar = terminal::progress("{spinner} {pos}/{len} {wide_msg}", Some(plan.steps.len() as u64));
    let (failures, reshards) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let is_down = Cell::new(false);
    // A call is never dropped after another has failed, so each outcome is known.
    let in_order = async |steps: &[Step]| {
        for step in steps.iter().take_while(|_| !is_down.get()) {
            bar.set_message(step.summary.clone());
            match take(admin, step, args.force).await {
                Ok(reshard) => {
                    reshards.borrow_mut().extend(reshard.map(|id| (step.stream.clone(), id)));
                    step.done.set(true);
                    bar.inc(1);
                }
                Err(error) => {
                    let place = file::place(file, step.line);
                    is_down.set(is_down.get() || error.downcast_ref().is_some_and(is_outage));
                    failures.borrow_mut().push(format!("{place}cannot {}: {error:#}", step.summary));
                    return;
                }
            }
        }
    };
    for phase in plan.steps.chunk_by(|a, b| a.deletes() == b.deletes()) {
        if !failures.borrow().is_empty() {
            break;
        }
        let streams = futures_util::stream::iter(phase.chunk_by(|a, b| a.stream == b.stream));
        streams.for_each_concurrent(APPLY_STREAMS, &in_order).await;
    }
    drop(bar);
    let mut failures = failures.take();
    if !failures.is_empty() {
        if let more @ 1.. = failures.len().saturating_sub(SHOWN_PROBLEMS) {
            failures.truncate(SHOWN_PROBLEMS);
            failures.push(format!("and {}", count(more, "more failure")));
        }
        bail!("made {} of {}:\n  {}", plan.done(), count(plan.steps.len(), "change"), failures.join("\n  "));
    }
    for (name, id) in reshards.take().into_iter().filter(|_| args.wait) {
        reshard::see_through(admin, name.as_str(), &id).await.with_context(|| format!("stream `{name}`"))?;
    }
    Ok(())
}

/// Whether every other step would wait out its timeout too. One Redis primary that is down is not that.
fn is_outage(error: &rsc::Error) -> bool {
    matches!(error, rsc::Error::CoordinatorsUnreachable(_) | rsc::Error::QuorumUnavailable(_))
}

/// Makes one change. It returns the id of a reshard that it began.
async fn take(admin: &Admin, step: &Step, force: bool) -> Result<Option<String>> {
    let (name, change) = (step.stream.as_str(), Change { force: Some(force), ..change() });
    let requested_by = change.requested_by.clone();
    match &step.action {
        Action::CreateStream(options) => {
            let created = admin.create_stream(name, Create { requested_by, ..options.clone() }).await?;
            created.durability.iter().for_each(|it| terminal::note(format!("{name}: {it}")));
            if options.min_replicas > Some(0) {
                settings::warn_of_missing_replicas(admin, &step.stream).await;
            }
        }
        Action::CreateGroup(group, options) => {
            admin.create_group(name, group.as_str(), Create { requested_by, ..options.clone() }).await?;
        }
        Action::UpdateStream { update, .. } => {
            admin.update_stream(name, Update { requested_by, ..update.clone() }).await?;
        }
        Action::ScaleStream(shards) => {
            return Ok(admin.scale(name, *shards, change).await?.migrations.pop().map(|it| it.resharding_id));
        }
        Action::DeleteGroup { group, .. } => drop(admin.delete_group(name, group.as_str(), change).await?),
        Action::DeleteStream { .. } => drop(admin.delete_stream(name, change).await?),
    }
    Ok(None)
}

fn describe(plan: &Plan, file: &str) -> String {
    let mut text = match plan.steps.len() {
        0 => format!("The cluster is as {file} declares."),
        changes => format!("Plan, {}:", count(changes, "change")),
    };
    for step in &plan.steps {
        let sign = match step.action {
            Action::CreateStream(_) | Action::CreateGroup(..) => '+',
            Action::UpdateStream { .. } | Action::ScaleStream(_) => '~',
            Action::DeleteGroup { .. } | Action::DeleteStream { .. } => '-',
        };
        text += &format!("\n  {sign} {}", step.summary);
    }
    for (stream, group) in &plan.undeclared {
        text += &format!("\nGroup {group} of {stream} is not declared, and stays; --prune would delete it.");
    }
    text
}

fn report(plan: &Plan, error: Option<&anyhow::Error>) -> Value {
    let changes = plan.steps.iter().map(|step| {
        let (action, group) = match &step.action {
            Action::CreateStream(_) => ("create-stream", None),
            Action::CreateGroup(group, _) => ("create-group", Some(group)),
            Action::UpdateStream { .. } => ("update-stream", None),
            Action::ScaleStream(_) => ("scale-stream", None),
            Action::DeleteGroup { group, .. } => ("delete-group", Some(group)),
            Action::DeleteStream { .. } => ("delete-stream", None),
        };
        json!({
            "action": action, "streamPrefix": step.stream, "consumerGroup": group,
            "line": step.line, "summary": step.summary, "done": step.done.get(),
        })
    });
    let undeclared = plan
        .undeclared
        .iter()
        .map(|(stream, group)| json!({ "streamPrefix": stream, "consumerGroup": group }));
    json!({
        "changes": Vec::from_iter(changes),
        "undeclared": Vec::from_iter(undeclared),
        "error": error.map(|error| format!("{error:#}")),
    })
}
