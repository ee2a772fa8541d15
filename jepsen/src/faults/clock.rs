//! Moves wall clocks forward or back; healing moves them again. The proof is the time that each process tells.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::attempt::Attempt;
use super::fault::faults;
use crate::limits::JUMP_BITS;
use crate::world::{Target, World};

faults! {
    /// moves the wall clocks of the leader, a follower and two clients by seconds to days
    "clock-jump": Mixed, needs [Root, Libfaketime] => |attempt| jump(attempt);
}

async fn jump(mut attempt: Attempt<'_>) -> Result<String> {
    let mut targets = attempt.nodes()[..2].to_vec();
    targets.extend(attempt.rng.choose_multiple(attempt.world.clients(|_| true), 2));
    let mut jumps = Vec::new();
    for target in targets {
        let seconds = (1 << attempt.rng.u32(JUMP_BITS)) * if attempt.rng.bool() { 1 } else { -1 };
        target.machine().set_clock(seconds)?;
        jumps.push((target, seconds));
    }
    for (target, seconds) in &jumps {
        attempt.prove(async || is_off_by(attempt.world, target, *seconds).await).await?;
    }
    Ok(Vec::from_iter(jumps.iter().map(|(target, seconds)| format!("{} {seconds:+} s", target.name())))
        .join(", "))
}

async fn is_off_by(world: &World, target: &Target<'_>, seconds: i64) -> Result<()> {
    let jumped = match target {
        Target::Client(client) => world.history()?.index.processes[&client.id].clock == seconds,
        // A token's expiry is the node's own time plus a span that it states.
        Target::Coordinator(node, _) => {
            let (admin, before) =
                (&world.node_admins()[node.id() as usize - 1], Timestamp::now().as_second());
            let login = admin.login("admin", world.coordinators.admin_password()).await?;
            let told = login.expires_at.as_second() - login.expires_in_seconds.cast_signed();
            (before..=Timestamp::now().as_second()).contains(&(told - seconds))
        }
    };
    ensure!(jumped, "the clock of {} did not jump", target.name());
    Ok(())
}
