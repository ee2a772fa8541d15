//! Peers that publish events, share structures, answer each other's requests and fill caches, on every Redis primary.

use anyhow::Result;

use super::workload::Workload;
use crate::check::{caches, requests};
use crate::history::{Kind, Peer, Role};
use crate::limits::{MIN_EVENTS, PEERS, REDIS_PRIMARIES};
use crate::world::{LiveHistory, World};

pub(super) const WORKLOAD: Workload = Workload {
    name: "toolkit",
    about: "peers that share topics, maps, lists, counters and caches, and answer each other's requests",
    has_records: false,
    start: |world| Box::pin(start(world)),
    is_enough,
    finish: None,
};

async fn start(world: &World) -> Result<()> {
    for peer_id in 1..=PEERS {
        world.start_client(&format!("peer-{peer_id}"), Role::Peer { peer_id }).await?;
    }
    Ok(())
}

/// Every running peer must also have subscribed, or it would miss the others' last events.
fn is_enough(LiveHistory { events, index, .. }: &LiveHistory) -> bool {
    let (mut ready, mut published) = (0, 0);
    for event in events {
        match event.kind {
            Kind::Peer { did: Peer::Ready, .. } if index.is_alive(event.by, u64::MAX - 1) => ready += 1,
            Kind::Peer { did: Peer::Published { .. }, .. } => published += 1,
            _ => {}
        }
    }
    ready == PEERS as usize * REDIS_PRIMARIES
        && published >= MIN_EVENTS
        && requests::has_enough_work(events, index)
        && caches::has_enough_work(events)
}
