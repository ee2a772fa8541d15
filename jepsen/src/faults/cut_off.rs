//! Cuts a process off from one half of the system, while it still reaches the other.

use anyhow::Result;

use super::strike::{Aim, between, from_any, machines, names};
use super::{Fault, Need, Strike, Timing};
use crate::bounds::LOSS_PERCENT;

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
        about: "cuts every producer and one consumer off from Redis alone",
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
        about: "resets connections in place of some of Redis's replies to every producer and one consumer",
        timing: Timing::Mixed,
        needs: &[Need::Root, Need::Records],
        inject: |strike| Box::pin(lose_replies(strike)),
    },
];

enum Side {
    Coordinators,
    Redis,
}

async fn cut(mut strike: Strike<'_>, aims: &[Aim], side: Side) -> Result<String> {
    let targets = aims.iter().map(|&aim| strike.aim(aim)).collect::<Result<Vec<_>>>()?.concat();
    let (side, others) = match side {
        Side::Coordinators => ("the coordinators", &strike.world.coordinator_machines),
        Side::Redis => ("Redis", &strike.world.redis_machines),
    };
    let dropped = strike.drop_packets(between(&machines(&targets), others)).await?;
    Ok(format!("{} | {side}: {dropped} packets dropped", names(&targets)))
}

/// The request has run, and only a repeat can tell the client how it ended.
async fn lose_replies(mut strike: Strike<'_>) -> Result<String> {
    let targets = [strike.aim(Aim::Producers)?, strike.aim(Aim::Consumer)?].concat();
    let (redis, percent) = (from_any(&strike.world.redis_machines), strike.rng.u32(LOSS_PERCENT));
    let replies = format!("{redis} tcp flags & psh == psh numgen random mod 100 < {percent}");
    let lost =
        strike.reset_connections(targets.iter().map(|it| (it.machine(), replies.clone())).collect()).await?;
    Ok(format!("{} lose {percent} % of Redis's replies: {lost} connections reset", names(&targets)))
}
