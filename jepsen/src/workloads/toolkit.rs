//! Peers that publish events and share structures on every Redis primary.

use anyhow::Result;

use super::Workload;
use crate::bounds::{LEAST_EVENTS, PEERS, REDIS_PRIMARIES};
use crate::history::{Peer, Role, What};
use crate::world::{Log, World};

pub(super) const WORKLOAD: Workload = Workload {
    name: "toolkit",
    about: "peers that publish events and share a map, a list and a counter on each Redis primary",
    has_records: false,
    start: |world| Box::pin(start(world)),
    is_enough,
    finish: None,
};

async fn start(world: &World) -> Result<()> {
    for seat in 1..=PEERS {
        world.start_client(&format!("peer-{seat}"), Role::Peer { seat }).await?;
    }
    Ok(())
}

/// Every running peer must also have subscribed, or it would miss the others' last events.
fn is_enough(Log { events, facts, .. }: &Log) -> bool {
    let (mut ready, mut published) = (0, 0);
    for event in events {
        match event.what {
            What::Peer { did: Peer::Ready, .. } if facts.is_alive(event.by, u64::MAX - 1) => ready += 1,
            What::Peer { did: Peer::Published { .. }, .. } => published += 1,
            _ => {}
        }
    }
    ready == PEERS as usize * REDIS_PRIMARIES && published >= LEAST_EVENTS
}
