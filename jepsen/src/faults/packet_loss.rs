//! A lossy network. Redis's nodes still hear each other, so that it loses no data.

use anyhow::Result;

use super::strike::{from_any, machines};
use super::{Fault, Need, Strike, Timing};
use crate::bounds::LOSS_PERCENT;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "packet-loss",
    about: "drops a random share of the packets to and from every coordinator and client",
    timing: Timing::Mixed,
    needs: &[Need::Root],
    inject: |strike| Box::pin(lose(strike)),
}];

async fn lose(mut strike: Strike<'_>) -> Result<String> {
    let (world, percent) = (strike.world, strike.rng.u32(LOSS_PERCENT));
    let ours = machines(&[world.nodes(), world.clients(|_| true)].concat());
    let everyone = [&ours[..], &world.redis_machines].concat();
    let lossy = |from| format!("{} numgen random mod 100 < {percent}", from_any(from));
    let to_ours = ours.iter().map(|machine| (machine.clone(), lossy(&everyone)));
    let to_redis = world.redis_machines.iter().map(|machine| (machine.clone(), lossy(&ours)));
    let dropped = strike.drop_packets(to_ours.chain(to_redis).collect()).await?;
    Ok(format!("{percent} % loss: {dropped} packets dropped"))
}
