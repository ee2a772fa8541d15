//! Cuts a process off from one half of the system, while it still reaches the other.

use anyhow::Result;

use super::strike::{Aim, between, from_any, machines, names};
use super::{Fault, Need, Strike, Timing};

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
        about: "cuts a producer and a consumer off from Redis alone",
        timing: Timing::Mixed,
        needs: &[Need::Root, Need::Records],
        inject: |strike| Box::pin(cut(strike, &[Aim::Producer, Aim::Consumer], Side::Redis)),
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
        about: "lets a producer's and a consumer's requests reach Redis, and drops the replies",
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

async fn lose_replies(mut strike: Strike<'_>) -> Result<String> {
    let targets = [strike.aim(Aim::Producer)?, strike.aim(Aim::Consumer)?].concat();
    let replies = from_any(&strike.world.redis_machines);
    let dropped =
        strike.drop_packets(targets.iter().map(|it| (it.machine(), replies.clone())).collect()).await?;
    Ok(format!("{} hear nothing from Redis: {dropped} packets dropped", names(&targets)))
}
