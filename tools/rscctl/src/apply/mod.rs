//! `rscctl apply`: brings streams and groups to what a file declares.
//!
//! Nothing is changed until the whole plan is known and allowed. It keeps no state of its own, so a run that
//! failed half-way is finished by the next.

mod file;
mod output;
mod plan;
mod problems;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use rsc::api::Change;
use rsc::{Admin, GroupOrder, MemberId, StreamName};
use tokio::time::{Instant, sleep};

use self::file::DeclaredStream;
use self::output::{describe, report};
use self::plan::{Action, Existing, Pattern, Plan, Pruning, Step};
use self::problems::Problems;
use crate::connection::{Connection, change};
use crate::limits::{APPLY_TIMEOUT, POLL, STREAMS_AT_ONCE};
use crate::terminal::{self, Format, count, indented};
use crate::{outputs, reshard, settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOML file of [[stream]] and [[stream.group]] tables, or - for standard input
    file: PathBuf,
    /// Show the plan and change nothing; exit with 3 unless it is empty
    #[arg(long, visible_alias = "dry-run")]
    check: bool,
    #[command(flatten)]
    pruning: Pruning,
    /// Do not ask before a deletion, a change that can drop unread records, or a change to packed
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
#[derive(Debug, thiserror::Error)]
#[error("the cluster differs from the file")]
pub(crate) struct Drift;

pub(crate) async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let (name, text) = file::read(&args.file)?;
    let declared = file::parse(&name, &text)?;
    let admin = connection.session()?.builder().timeout(APPLY_TIMEOUT).connect().await?.admin();
    let existing = read_existing(&admin, &declared, &args.pruning).await?;
    let mut problems = Problems::default();
    let mut plan = plan::plan(&declared, existing, &args.pruning, &mut problems);
    let roles = admin.session().await?.roles;
    check_access(&declared, if args.check { &[] } else { &plan.steps }, &roles, &mut problems);
    if !args.check && !args.force {
        check_idle(&plan, &mut problems);
    }
    if !args.check {
        check_packable(&admin, &plan, &mut problems).await?;
        check_orderable(&admin, &plan, &mut problems).await?;
    }
    problems.refuse(&name)?;
    add_lost_outputs(&admin, &mut plan).await?;

    if format == Format::Text {
        terminal::print(describe(&plan, &name))?;
    }
    let scales = plan.steps.iter().filter(|step| matches!(step.action, Action::ScaleStream(_)));
    let forecasts =
        futures_util::stream::iter(scales).map(|step| reshard::forecast(&admin, step.stream.as_str()));
    forecasts.buffered(STREAMS_AT_ONCE).concat().await.iter().for_each(terminal::note);
    let result = if args.check { Ok(()) } else { execute(&admin, &plan, &args, &name).await };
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

/// Reads the streams that the run may touch. It first waits for a reshard that has just begun to be published.
async fn read_existing(
    admin: &Admin,
    declared: &[DeclaredStream],
    pruning: &Pruning,
) -> Result<BTreeMap<StreamName, Existing>> {
    let names = BTreeSet::from_iter(declared.iter().map(|stream| &stream.name.value));
    // A feed goes only with its category, which no file declares.
    let feeds = BTreeSet::from_iter(admin.categories().await?.into_iter().map(|category| category.name));
    let concerns = |name: &StreamName| names.contains(name) || pruning.covers(name) && !feeds.contains(name);
    let deadline = Instant::now() + APPLY_TIMEOUT;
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
    with_groups.buffer_unordered(STREAMS_AT_ONCE).try_collect().await
}

/// Checks the user's roles up front. The coordinator would refuse too, but only after earlier steps had been applied.
/// And a stream that the user may not read would look as if it did not exist.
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

/// Has each deletion say what waiting outputs it loses.
async fn add_lost_outputs(admin: &Admin, plan: &mut Plan) -> Result<()> {
    let deletions = futures_util::stream::iter(plan.steps.iter_mut().filter(|step| step.deletes()));
    let add = async |step: &mut Step| {
        let group = if let Action::DeleteGroup { group, .. } = &step.action { Some(group) } else { None };
        let loss = outputs::loss(admin, &step.stream, group).await?;
        step.summary += &loss;
        anyhow::Ok(())
    };
    deletions.map(add).buffer_unordered(STREAMS_AT_ONCE).try_collect().await
}

/// Finds the streams that cannot be packed. The coordinator would refuse too, but only after earlier steps.
async fn check_packable(admin: &Admin, plan: &Plan, problems: &mut Problems) -> Result<()> {
    for Step { stream, line, .. } in plan.steps.iter().filter(|step| step.packs()) {
        for group in admin.stream_detail(stream.as_str(), 0).await?.stream.groups {
            if group.unguarded_member_count > 0 {
                let members = terminal::names(group.unguarded_members.iter().map(MemberId::as_str));
                let problem = format!(
                    "stream `{stream}` cannot be packed while members of group `{}` read Redis themselves: {members}",
                    group.consumer_group
                );
                problems.add(*line, problem);
            }
        }
    }
    Ok(())
}

/// The same for the groups that cannot be ordered by key.
async fn check_orderable(admin: &Admin, plan: &Plan, problems: &mut Problems) -> Result<()> {
    for Step { stream, line, action, .. } in &plan.steps {
        if let Action::UpdateGroup(group, update) = action
            && update.order == Some(GroupOrder::Key)
        {
            let members =
                admin.group_detail(stream.as_str(), group.as_str(), 0).await?.group.unguarded_members;
            if !members.is_empty() {
                let members = terminal::names(members.iter().map(MemberId::as_str));
                let problem = format!(
                    "group `{group}` cannot be ordered by key while members read Redis themselves: {members}"
                );
                problems.add(*line, problem);
            }
        }
    }
    Ok(())
}

/// Works on several streams at once, and on each in the plan's order. A step that fails stops its own
/// stream and all deletions. It stops the other streams only if the cluster is down.
async fn execute(admin: &Admin, plan: &Plan, args: &Args, file: &str) -> Result<()> {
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
    if let packed @ 1.. = plan.steps.iter().filter(|step| step.packs()).count() {
        terminal::confirm_or_warn(args.yes, &settings::packing_effect(count(packed, "stream")))?;
    }
    let bar = terminal::progress("{spinner} {pos}/{len} {wide_msg}", Some(plan.steps.len() as u64));
    let (failures, reshards) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let is_down = Cell::new(false);
    // Calls in flight are not cancelled when another fails, so every outcome is known.
    let in_order = async |steps: &[Step]| {
        for step in steps.iter().take_while(|_| !is_down.get()) {
            bar.set_message(step.summary.clone());
            match execute_step(admin, step, args.force).await {
                Ok(reshard) => {
                    reshards.borrow_mut().extend(reshard.map(|id| (step.stream.clone(), id)));
                    step.done.set(true);
                    bar.inc(1);
                }
                Err(error) => {
                    let place = problems::place(file, step.line);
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
        streams.for_each_concurrent(STREAMS_AT_ONCE, &in_order).await;
    }
    drop(bar);
    let failures = failures.take();
    if !failures.is_empty() {
        let planned = count(plan.steps.len(), "change");
        bail!("made {} of {planned}:{}", plan.done(), indented(&failures, "more failure"));
    }
    for (name, id) in reshards.take().into_iter().filter(|_| args.wait) {
        reshard::wait_for_completion(admin, name.as_str(), &id)
            .await
            .with_context(|| format!("stream `{name}`"))?;
    }
    Ok(())
}

/// Whether the coordinators are down, so that every other step would time out too. One Redis primary being down does
/// not count.
fn is_outage(error: &rsc::Error) -> bool {
    matches!(error, rsc::Error::CoordinatorsUnreachable(_) | rsc::Error::QuorumUnavailable(_))
}

/// Makes one change. It returns the id of a reshard that it began.
async fn execute_step(admin: &Admin, step: &Step, force: bool) -> Result<Option<String>> {
    let (name, change) = (step.stream.as_str(), Change { force: Some(force), ..change() });

    match &step.action {
        Action::CreateStream(options) => {
            let created = admin.create_stream(name, options.clone()).await?;
            created.durability.iter().for_each(|it| terminal::note(format!("{name}: {it}")));
            if options.min_replicas > Some(0) {
                settings::warn_of_missing_replicas(admin, &step.stream).await;
            }
        }
        Action::CreateGroup(group, options) => {
            admin.create_group(name, group.as_str(), options.clone()).await?;
        }
        Action::UpdateGroup(group, update) => drop(admin.update_group(name, group.as_str(), update).await?),
        Action::UpdateStream { update, .. } => {
            admin.update_stream(name, update.clone()).await?;
        }
        Action::ScaleStream(shards) => {
            return Ok(admin.scale(name, *shards, change).await?.migrations.pop().map(|it| it.resharding_id));
        }
        Action::DeleteGroup { group, .. } => drop(admin.delete_group(name, group.as_str(), change).await?),
        Action::DeleteStream { .. } => drop(admin.delete_stream(name, change).await?),
    }
    Ok(None)
}
