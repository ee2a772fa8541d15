//! The drills for quiet-handover: a join, a leave and a reshard, with nothing else wrong.
//!
//! During a join or a leave, `on_revoked` is kept from returning until the shards that stay put have handled new
//! records. If they waited for the handover, they never would.

use anyhow::{Context, Result, ensure};
use rsc::api::Change;
use tokio::try_join;

use super::reshard::{another_count, published, some_stream};
use super::strike::Aim;
use super::{Fault, Need, Strike, Timing};
use crate::bounds::{FLOW_PULSES, SHARDS};
use crate::check::facts::{Facts, Window};
use crate::check::flow::Flow;
use crate::check::quiet_handover::{ended_in, flow, was_graceful};
use crate::history::{Drill, Role, What};
use crate::world::{Log, Target, World};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "join-and-leave",
        about: "adds a consumer to a group, then lets an older one leave, holding each handover open",
        timing: Timing::Drill,
        needs: &[Need::Records],
        inject: |strike| Box::pin(join_and_leave(strike)),
    },
    Fault {
        name: "quiet-reshard",
        about: "reshards a stream and waits until every group has passed",
        timing: Timing::Drill,
        needs: &[Need::Records],
        inject: |strike| Box::pin(quiet_reshard(strike)),
    },
];

// A group has two members at most, and each, the newcomer too, must have a shard.
const _: () = assert!(*SHARDS.start() >= 3);

fn in_drill(log: &Log, condition: impl Fn(&Facts, &Window) -> bool) -> bool {
    log.facts.drills.last().is_some_and(|window| condition(&log.facts, window))
}

/// Runs `change` as a drill, up to the cluster's next rest. Returns whether it was graceful.
async fn drill<T>(world: &World, drill: Drill, change: impl Future<Output = Result<T>>) -> Result<(T, bool)> {
    world.journal.record(What::DrillBegan(Box::new(drill)));
    let value = change.await?;
    world.settle(false).await?;
    world.journal.record(What::DrillEnded);
    Ok((value, in_drill(&*world.log()?, was_graceful)))
}

/// Runs `change` while handovers wait, and lets them finish once the other shards have moved on.
async fn held_open<T>(world: &World, change: impl Future<Output = Result<T>>) -> Result<T> {
    world.hold_handovers(true)?;
    let watch = async {
        let revoked = |log: &Log| in_drill(log, |facts, window| !ended_in(facts, window).is_empty());
        if world.within(FLOW_PULSES, "a revoke", revoked).await.is_ok() {
            world.journal.record(What::ExpectFlow);
            let decided =
                |log: &Log| in_drill(log, |facts, window| !matches!(flow(facts, window), Flow::Pending));
            world.until("the other shards", decided).await?;
        }
        world.journal.record(What::HandoversResume);
        world.hold_handovers(false)
    };
    Ok(try_join!(change, watch)?.0)
}

async fn join_and_leave(mut strike: Strike<'_>) -> Result<String> {
    let (world, leaver) = (strike.world, strike.aim(Aim::Consumer)?.pop());
    let Some(leaver @ Target::Client(client)) = &leaver else { unreachable!("a consumer is a client") };
    let Role::Consumer { stream, group, .. } = &client.role else {
        unreachable!("it was chosen as a consumer")
    };
    // The newcomer takes the leaver's place, so two names for each place are enough.
    let name = leaver.name().strip_suffix('b').map_or_else(|| format!("{}b", leaver.name()), str::to_owned);

    let membership = || Drill::Membership { stream: stream.clone(), group: group.clone() };
    let join = held_open(world, world.start_client(&name, client.role.clone()));
    let joined = drill(world, membership(), join).await.context("the join")?.1;
    let left =
        drill(world, membership(), held_open(world, world.terminate(leaver))).await.context("the leave")?.1;
    ensure!(joined && left, "a grant was lost, so it was not graceful");
    Ok(format!("{name} joined {stream}/{group}, and {} left", leaver.name()))
}

async fn quiet_reshard(mut strike: Strike<'_>) -> Result<String> {
    let (world, stream) = (strike.world, some_stream(&mut strike)?);
    let before = strike.prove(async || Ok(world.admin().stream(&stream).await?)).await?;
    let count = another_count(&mut strike, &before)?;
    let reshard = async {
        // Asking again for the same count starts no second reshard.
        strike.prove(async || Ok(world.admin().scale(&stream, count, Change::default()).await?)).await?;
        published(&strike, &before, "went").await
    };
    let (proof, graceful) = drill(world, Drill::Reshard { stream: stream.clone() }, reshard).await?;
    ensure!(graceful, "a grant was lost, so it was not graceful");
    Ok(proof)
}
