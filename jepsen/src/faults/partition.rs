//! Partitions between the coordinators. Clients still reach every node, so they meet both sides.

use anyhow::Result;

use super::strike::{between, from_any, machines, names};
use super::{Fault, Need, Strike, Timing};
use crate::world::Target;

pub(super) const FAULTS: &[Fault] = &[
    Fault {
        name: "partition-minority",
        about: "leaves the leader in a minority",
        timing: Timing::Mixed,
        needs: &[Need::Root],
        inject: |strike| Box::pin(minority(strike)),
    },
    Fault {
        name: "partition-majority",
        about: "leaves the leader in a bare majority",
        timing: Timing::Mixed,
        needs: &[Need::Root],
        inject: |strike| Box::pin(majority(strike)),
    },
    Fault {
        name: "partition-bridge",
        about: "splits the nodes into two sides that only one follower joins",
        timing: Timing::Mixed,
        needs: &[Need::Root],
        inject: |strike| Box::pin(bridge(strike)),
    },
    Fault {
        name: "partition-one-way",
        about: "lets a node call the others but not be called, or the reverse",
        timing: Timing::Mixed,
        needs: &[Need::Root],
        inject: |strike| Box::pin(one_way(strike)),
    },
];

async fn split(strike: &Strike<'_>, one: &[Target<'_>], other: &[Target<'_>]) -> Result<String> {
    let dropped = strike.drop_packets(between(&machines(one), &machines(other))).await?;
    Ok(format!("{} | {}: {dropped} packets dropped", names(one), names(other)))
}

async fn minority(mut strike: Strike<'_>) -> Result<String> {
    let nodes = strike.nodes();
    let (few, many) = nodes.split_at(nodes.len() / 2);
    Ok(split(&strike, few, many).await? + &strike.succession(&many[0]).await?)
}

async fn majority(mut strike: Strike<'_>) -> Result<String> {
    let nodes = strike.nodes();
    let (many, few) = nodes.split_at(nodes.len() / 2 + 1);
    split(&strike, many, few).await
}

async fn bridge(mut strike: Strike<'_>) -> Result<String> {
    let nodes = strike.nodes();
    let middle = nodes.len() / 2;
    split(&strike, &nodes[..middle], &nodes[middle + 1..]).await
}

/// TCP needs packets both ways, so one way means connections: those to the callees' port are dropped.
async fn one_way(mut strike: Strike<'_>) -> Result<String> {
    let mut nodes = strike.nodes();
    let odd = vec![nodes.remove(strike.rng.usize(..2))];
    let (callers, callees) = if strike.rng.bool() { (odd, nodes) } else { (nodes, odd) };
    let from = from_any(&machines(&callers));
    let rules = callees.iter().filter_map(|callee| match callee {
        Target::Coordinator(node, _) => {
            Some((callee.machine(), format!("{from} tcp dport {}", node.address().port())))
        }
        Target::Client(_) => None,
    });
    let dropped = strike.drop_packets(rules.collect()).await?;
    Ok(format!("{} cannot call {}: {dropped} packets dropped", names(&callers), names(&callees)))
}
