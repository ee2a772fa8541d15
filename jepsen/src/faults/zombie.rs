//! Freezes a consumer in the middle of a record until its shard has been taken over. It then wakes up as a deposed
//! owner with something to commit, which a freeze at a random moment seldom achieves.

use std::time::Duration;

use anyhow::{Context, Result};

use super::attempt::Attempt;
use super::fault::faults;
use super::freeze::is_stopped;
use crate::check::index::Index;
use crate::history::{ConsumeMode, Grant, ProcessId, Role, now};
use crate::limits::LEASE_MS;
use crate::world::Target;

faults! {
    /// stops a consumer in mid-record until another has taken its shard over
    "zombie": Mixed, needs [Records] => |attempt| zombie(attempt);
}

/// The grant of a record that `process` has begun and not finished, among those sent since `since`.
fn grant_in_progress(index: &Index, process: ProcessId, since: u64) -> Option<Grant> {
    let group = index.processes.get(&process)?.consumes?;
    let mut latest = index.sent_within(since..u64::MAX).filter_map(|(_, it)| it.deliveries_to(group).last());
    latest
        .find(|delivery| delivery.process == process && delivery.done.or(delivery.failed).is_none())
        .map(|delivery| delivery.grant)
}

async fn zombie(mut attempt: Attempt<'_>) -> Result<String> {
    let world = attempt.world;
    attempt.proof_timeout += Duration::from_millis(LEASE_MS);
    // Only this form learns whether its commit succeeded. Every group that has one has a second member.
    let subscribers =
        world.clients(|role| matches!(role, Role::Consumer { style: ConsumeMode::Subscription, .. }));
    let target = attempt.one_of(subscribers)?;
    let Target::Client(client) = &target else { unreachable!("it was chosen among the clients") };
    let since = now();
    let grant = attempt
        .prove(async || {
            grant_in_progress(&world.history()?.index, client.id, since)
                .context("it had no record in hand")?;
            target.process().freeze();
            attempt.prove(async || is_stopped(target.process())).await?;
            let grant = grant_in_progress(&world.history()?.index, client.id, since);
            if grant.is_none() {
                target.process().thaw();
            }
            grant.context("it had finished the record")
        })
        .await?;

    let deposed = |index: &Index| {
        let group = index.processes.get(&client.id)?.consumes?;
        index
            .successors(group, grant)
            .find(|((.., by), it)| *by != client.id && it.first_delivery.is_some())?;
        Some(())
    };
    attempt.prove(async || deposed(&world.history()?.index).context("nobody took the shard over")).await?;
    is_stopped(target.process())?;
    Ok(format!("{} was deposed from {grant} with a record in hand", target.name()))
}
