//! Partitions between the coordinators. Clients still reach every node, so they meet both sides.

use anyhow::Result;

use super::attempt::{Attempt, names};
use super::fault::faults;
use super::firewall::{between, from_any, machines};
use crate::world::Target;

faults! {
    /// leaves the leader in a minority
    "partition-minority": Mixed, needs [Root] => |attempt| minority(attempt);
    /// leaves the leader in a bare majority
    "partition-majority": Mixed, needs [Root] => |attempt| majority(attempt);
    /// splits the nodes into two sides that only one follower joins
    "partition-bridge": Mixed, needs [Root] => |attempt| bridge(attempt);
    /// lets a node call the others but not be called, or the reverse
    "partition-one-way": Mixed, needs [Root] => |attempt| one_way(attempt);
}

async fn split(attempt: &Attempt<'_>, one: &[Target<'_>], other: &[Target<'_>]) -> Result<String> {
    let dropped = attempt.drop_packets(between(&machines(one), &machines(other))).await?;
    Ok(format!("{} | {}: {dropped} packets dropped", names(one), names(other)))
}

async fn minority(mut attempt: Attempt<'_>) -> Result<String> {
    let nodes = attempt.nodes();
    let (few, many) = nodes.split_at(nodes.len() / 2);
    Ok(split(&attempt, few, many).await? + &attempt.wait_for_new_leader(&many[0]).await?)
}

async fn majority(mut attempt: Attempt<'_>) -> Result<String> {
    let nodes = attempt.nodes();
    let (many, few) = nodes.split_at(nodes.len() / 2 + 1);
    split(&attempt, many, few).await
}

async fn bridge(mut attempt: Attempt<'_>) -> Result<String> {
    let nodes = attempt.nodes();
    let middle = nodes.len() / 2;
    split(&attempt, &nodes[..middle], &nodes[middle + 1..]).await
}

/// TCP needs packets both ways, so one way means connections: those to the callees' port are dropped.
async fn one_way(mut attempt: Attempt<'_>) -> Result<String> {
    let mut nodes = attempt.nodes();
    let isolated = vec![nodes.remove(attempt.rng.usize(..2))];
    let (callers, callees) = if attempt.rng.bool() { (isolated, nodes) } else { (nodes, isolated) };
    let from = from_any(&machines(&callers));
    let rules = callees.iter().filter_map(|callee| match callee {
        Target::Coordinator(node, _) => {
            Some((callee.machine(), format!("{from} tcp dport {}", node.address().port())))
        }
        Target::Client(_) => None,
    });
    let dropped = attempt.drop_packets(rules.collect()).await?;
    Ok(format!("{} cannot call {}: {dropped} packets dropped", names(&callers), names(&callees)))
}
