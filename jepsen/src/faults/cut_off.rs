//! Cuts a process off from one half of the system, while it still reaches the other.

use anyhow::Result;

use super::strike::{Aim, between, from_any, machines, names};
use super::{Fault, Need, Strike, Timing};
use crate::bounds::{LOSS_PERCENT, PEERS};
use crate::history::Role;
use crate::world::{Target, World};

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "clients-from-coordinators",
        about: "cuts a producer and a consumer off from the coordinators alone",
        timing: Timing::Mixed,
        needs: &[Need::Root, Need::Records],
        inject: |strike| Box::pin(cut(strike, &[Aim::Producer, Aim::Consumer], Side::Coordinators)),
    },
    Fault {
        name: "clients-from-redis",
        about: "cuts every producer, one consumer, two peers and an appender off from Redis alone",
        timing: Timing::Mixed,
        needs: &[Need::Root, Need::Records],
        inject: |strike| Box::pin(cut(strike, &[Aim::Producers, Aim::Consumer], Side::Redis)),
    },
    Fault {
        name: "leader-from-redis",
        about: "cuts the leader off from Redis, so that its scripts arrive late or never",
        timing: Timing::Mixed,
        needs: &[Need::Root],
        inject: |strike| Box::pin(cut(strike, &[Aim::Leader], Side::Redis)),
    },
    Fault {
        name: "lost-replies",
        about: "resets connections in place of some of Redis's replies to the clients that `clients-from-redis` cuts",
        timing: Timing::Mixed,
        needs: &[Need::Root, Need::Records],
        inject: |strike| Box::pin(lose_replies(strike)),
    },
];

enum Side {
    Coordinators,
    Redis,
}

/// Of the toolkit's peers and of the event store's clients, one is left to write what the others miss.
fn most_peers(world: &World) -> Vec<Target<'_>> {
    world.clients(|role| match *role {
        Role::Peer { seat } => seat < PEERS,
        Role::EventStore { reshards } => !reshards,
        _ => false,
    })
}

async fn cut(mut strike: Strike<'_>, aims: &[Aim], side: Side) -> Result<String> {
    let mut targets = aims.iter().map(|&aim| strike.aim(aim)).collect::<Result<Vec<_>>>()?.concat();
    if matches!(side, Side::Redis) && aims.iter().any(|aim| matches!(aim, Aim::Producers)) {
        targets.extend(most_peers(strike.world));
    }
    let (side, others) = match side {
        Side::Coordinators => ("the coordinators", &strike.world.coordinator_machines),
        Side::Redis => ("Redis", &strike.world.redis_machines),
    };
    let dropped = strike.drop_packets(between(&machines(&targets), others)).await?;
    Ok(format!("{} | {side}: {dropped} packets dropped", names(&targets)))
}

/// The request has run, and only a repeat can tell the client how it ended.
async fn lose_replies(mut strike: Strike<'_>) -> Result<String> {
    let targets =
        [strike.aim(Aim::Producers)?, strike.aim(Aim::Consumer)?, most_peers(strike.world)].concat();
    let (redis, percent) = (from_any(&strike.world.redis_machines), strike.rng.u32(LOSS_PERCENT));
    let replies = format!("{redis} tcp flags & psh == psh numgen random mod 100 < {percent}");
    let lost =
        strike.reset_connections(targets.iter().map(|it| (it.machine(), replies.clone())).collect()).await?;
    Ok(format!("{} lose {percent} % of Redis's replies: {lost} connections reset", names(&targets)))
}
