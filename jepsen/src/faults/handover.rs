//! The drills for quiet-handover: a join, a leave and a reshard, with nothing else wrong.
//!
//! During a join or a leave, `on_revoked` is kept from returning until the shards that stay put have handled new
//! records. If they waited for the handover, they never would.

use anyhow::{Context, Result, ensure};
use tokio::try_join;

use super::attempt::{Attempt, TargetKind};
use super::fault::faults;
use super::order::order_by_key;
use super::reshard::{another_count, scale_and_wait, some_stream};
use crate::check::flow::Flow;
use crate::check::index::Index;
use crate::check::model::DrillWindow;
use crate::check::quiet_handover::{ended_in, flow, was_graceful};
use crate::history::{Drill, Kind, Role};
use crate::limits::{FLOW_TICKS, SHARDS};
use crate::workloads::keys;
use crate::world::{LiveHistory, Target, World};

faults! {
    /// adds a consumer to a group, then lets an older one leave, holding each handover open
    "join-and-leave": Drill, needs [Records] => |attempt| join_and_leave(attempt);
    /// reshards a stream and waits until every group has passed
    "quiet-reshard": Drill, needs [Records] => |attempt| quiet_reshard(attempt);
}

// Each member, the newcomer too, must have a share. A group has two members at most, or else is ordered by key.
const _: () = assert!(*SHARDS.start() >= 3);

fn in_drill(history: &LiveHistory, condition: impl Fn(&Index, &DrillWindow) -> bool) -> bool {
    history.index.drills.last().is_some_and(|window| condition(&history.index, window))
}

/// Runs `change` as a drill, until the cluster has converged. Returns whether it was graceful.
async fn drill<T>(world: &World, drill: Drill, change: impl Future<Output = Result<T>>) -> Result<(T, bool)> {
    world.journal.record(Kind::DrillBegan(Box::new(drill)));
    let value = change.await?;
    world.settle(false).await?;
    world.journal.record(Kind::DrillEnded);
    Ok((value, in_drill(&*world.history()?, was_graceful)))
}

/// Runs `change` while handovers wait, and lets them finish once the other shards have moved on.
async fn held_open<T>(world: &World, change: impl Future<Output = Result<T>>) -> Result<T> {
    world.hold_handovers(true)?;
    let watch = async {
        let revoked =
            |history: &LiveHistory| in_drill(history, |index, window| !ended_in(index, window).is_empty());
        if world.within(FLOW_TICKS, "a revoke", revoked).await.is_ok() {
            world.journal.record(Kind::ExpectFlow);
            let decided = |history: &LiveHistory| {
                in_drill(history, |index, window| !matches!(flow(index, window), Flow::Pending))
            };
            world.until("the other shards", decided).await?;
        }
        world.journal.record(Kind::HandoversResume);
        world.hold_handovers(false)
    };
    Ok(try_join!(change, watch)?.0)
}

async fn join_and_leave(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, leaver) = (attempt.world, attempt.targets(TargetKind::Consumer)?.pop());
    let Some(leaver @ Target::Client(client)) = &leaver else { unreachable!("a consumer is a client") };
    let Role::Consumer { stream, group, .. } = &client.role else {
        unreachable!("it was chosen as a consumer")
    };
    if group == keys::GROUP {
        order_by_key(&attempt).await?;
    }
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

async fn quiet_reshard(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, stream) = (attempt.world, some_stream(&mut attempt)?);
    let before = attempt.prove(async || Ok(world.admin().stream(&stream).await?)).await?;
    let count = another_count(&mut attempt, &before)?;
    let reshard = scale_and_wait(&attempt, &before, count);
    let (proof, graceful) = drill(world, Drill::Reshard { stream: stream.clone() }, reshard).await?;
    ensure!(graceful, "a grant was lost, so it was not graceful");
    Ok(proof)
}
