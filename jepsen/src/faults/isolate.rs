//! Cuts a process off from one half of the system, while it still reaches the other.

use anyhow::Result;

use super::attempt::{Attempt, TargetKind, names};
use super::fault::faults;
use super::firewall::{between, from_any, machines};
use crate::history::Role;
use crate::limits::{LOSS_PERCENT, PEERS};
use crate::world::{Target, World};

faults! {
    /// cuts a producer and a consumer off from the coordinators alone
    "clients-from-coordinators": Mixed, needs [Root, Records]
        => |attempt| isolate(attempt, &[TargetKind::Producer, TargetKind::Consumer], Side::Coordinators);
    /// cuts every producer, one consumer, two peers and an appender off from Redis alone
    "clients-from-redis": Mixed, needs [Root, Records]
        => |attempt| isolate(attempt, &[TargetKind::Producers, TargetKind::Consumer], Side::Redis);
    /// cuts the leader off from Redis, so that its scripts arrive late or never
    "leader-from-redis": Mixed, needs [Root] => |attempt| isolate(attempt, &[TargetKind::Leader], Side::Redis);
    /// resets connections in place of some of Redis's replies to the clients that `clients-from-redis` cuts
    "lost-replies": Mixed, needs [Root, Records] => |attempt| lose_replies(attempt);
}

enum Side {
    Coordinators,
    Redis,
}

/// Of the toolkit's peers and of the event store's clients, one is left to write what the others miss.
fn all_but_one_peer(world: &World) -> Vec<Target<'_>> {
    world.clients(|role| match *role {
        Role::Peer { peer_id } => peer_id < PEERS,
        Role::EventStore { reshards } => !reshards,
        _ => false,
    })
}

async fn isolate(mut attempt: Attempt<'_>, kinds: &[TargetKind], side: Side) -> Result<String> {
    let mut targets = kinds.iter().map(|&kind| attempt.targets(kind)).collect::<Result<Vec<_>>>()?.concat();
    if matches!(side, Side::Redis) && kinds.iter().any(|kind| matches!(kind, TargetKind::Producers)) {
        targets.extend(all_but_one_peer(attempt.world));
    }
    let (side, others) = match side {
        Side::Coordinators => ("the coordinators", &attempt.world.coordinator_machines),
        Side::Redis => ("Redis", &attempt.world.redis_machines),
    };
    let dropped = attempt.drop_packets(between(&machines(&targets), others)).await?;
    Ok(format!("{} | {side}: {dropped} packets dropped", names(&targets)))
}

/// The request has run, and only a repeat can tell the client how it ended.
async fn lose_replies(mut attempt: Attempt<'_>) -> Result<String> {
    let targets = [
        attempt.targets(TargetKind::Producers)?,
        attempt.targets(TargetKind::Consumer)?,
        all_but_one_peer(attempt.world),
    ]
    .concat();
    let (redis, percent) = (from_any(&attempt.world.redis_machines), attempt.rng.u32(LOSS_PERCENT));
    let replies = format!("{redis} tcp flags & psh == psh numgen random mod 100 < {percent}");
    let lost =
        attempt.reset_connections(targets.iter().map(|it| (it.machine(), replies.clone())).collect()).await?;
    Ok(format!("{} lose {percent} % of Redis's replies: {lost} connections reset", names(&targets)))
}
