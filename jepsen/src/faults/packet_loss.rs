//! A lossy network. Redis's nodes still hear each other, so that it loses no data.

use anyhow::Result;

use super::attempt::Attempt;
use super::fault::faults;
use super::firewall::{from_any, machines};
use crate::limits::LOSS_PERCENT;

faults! {
    /// drops a random share of the packets to and from every coordinator and client
    "packet-loss": Mixed, needs [Root] => |attempt| lose(attempt);
}

async fn lose(mut attempt: Attempt<'_>) -> Result<String> {
    let (world, percent) = (attempt.world, attempt.rng.u32(LOSS_PERCENT));
    let ours = machines(&[world.nodes(), world.clients(|_| true)].concat());
    let everyone = [&ours[..], &world.redis_machines].concat();
    let lossy = |from| format!("{} numgen random mod 100 < {percent}", from_any(from));
    let to_ours = ours.iter().map(|machine| (machine.clone(), lossy(&everyone)));
    let to_redis = world.redis_machines.iter().map(|machine| (machine.clone(), lossy(&ours)));
    let dropped = attempt.drop_packets(to_ours.chain(to_redis).collect()).await?;
    Ok(format!("{percent} % loss: {dropped} packets dropped"))
}
