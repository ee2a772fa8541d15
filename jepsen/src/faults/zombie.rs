//! Freezes a consumer with a record in its hand until its shard has been taken over. It then wakes up as a
//! deposed owner with something to commit, which a freeze at a random moment seldom gives.

use std::time::Duration;

use anyhow::{Context, Result};

use super::freeze::is_stopped;
use super::{Fault, Need, Strike, Timing};
use crate::bounds::LEASE_MS;
use crate::check::facts::Facts;
use crate::history::{Grant, ProcessId, Role, Style, now};
use crate::world::Target;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "zombie",
    about: "stops a consumer in mid-record until another has taken its shard over",
    timing: Timing::Mixed,
    needs: &[Need::Records],
    inject: |strike| Box::pin(zombie(strike)),
}];

/// The grant of a record that `process` has begun and not finished, among those sent since `since`.
fn in_hand(facts: &Facts, process: ProcessId, since: u64) -> Option<Grant> {
    let group = facts.processes.get(&process)?.consumes?;
    let mut latest = facts.sent_within(since..u64::MAX).filter_map(|(_, it)| it.deliveries_to(group).last());
    latest
        .find(|delivery| delivery.process == process && delivery.done.is_none())
        .map(|delivery| delivery.grant)
}

async fn zombie(mut strike: Strike<'_>) -> Result<String> {
    let world = strike.world;
    strike.patience += Duration::from_millis(LEASE_MS);
    // Only this form learns whether its commit succeeded. Every group that has one has a second member.
    let subscribers = world.clients(|role| matches!(role, Role::Consumer { style: Style::Subscription, .. }));
    let target = strike.one_of(subscribers)?;
    let Target::Client(client) = &target else { unreachable!("it was chosen among the clients") };
    let since = now();
    let grant = strike
        .prove(async || {
            in_hand(&world.log()?.facts, client.id, since).context("it had no record in hand")?;
            target.process().freeze();
            strike.prove(async || is_stopped(target.process())).await?;
            let grant = in_hand(&world.log()?.facts, client.id, since);
            if grant.is_none() {
                target.process().thaw();
            }
            grant.context("it had finished the record")
        })
        .await?;

    let deposed = |facts: &Facts| {
        let group = facts.processes.get(&client.id)?.consumes?;
        facts
            .successors(group, grant)
            .find(|((.., by), it)| *by != client.id && it.first_delivery.is_some())?;
        Some(())
    };
    strike.prove(async || deposed(&world.log()?.facts).context("nobody took the shard over")).await?;
    is_stopped(target.process())?;
    Ok(format!("{} was deposed from {grant} with a record in hand", target.name()))
}
