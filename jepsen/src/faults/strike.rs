//! One attempt at a fault: its random choices, its targets, and the ways to prove that it took hold.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::bounds::POLL;
use crate::history::Role;
use crate::world::{Located, Machine, Target, World};

pub(crate) struct Strike<'w> {
    pub(crate) world: &'w World,
    pub(crate) number: u32,
    pub(crate) rng: Rng,
    /// The node that led just before.
    pub(crate) leader: u64,
    /// Whether no other fault is in force.
    pub(crate) alone: bool,
    /// How long a proof may take.
    pub(crate) patience: Duration,
}

/// Whom a fault aims at.
#[derive(Clone, Copy)]
pub(super) enum Aim {
    Leader,
    Follower,
    Coordinators,
    Producer,
    Producers,
    Consumer,
    Appender,
}

/// A machine, and an nftables expression for the packets that it shall not receive.
pub(super) type Rule = (Rc<Machine>, String);

/// The expression for packets from any of `machines`.
pub(super) fn from_any(machines: &[Rc<Machine>]) -> String {
    format!("ip saddr {{ {} }}", Vec::from_iter(machines.iter().map(|it| it.ip().to_string())).join(", "))
}

/// The rules under which nothing passes between two sides.
pub(super) fn between(one: &[Rc<Machine>], other: &[Rc<Machine>]) -> Vec<Rule> {
    let deaf = |side: &[Rc<Machine>], to| Vec::from_iter(side.iter().map(|it| (it.clone(), from_any(to))));
    [deaf(one, other), deaf(other, one)].concat()
}

pub(super) fn machines(targets: &[Target<'_>]) -> Vec<Rc<Machine>> {
    targets.iter().map(Target::machine).collect()
}

pub(super) fn names(targets: &[Target<'_>]) -> String {
    Vec::from_iter(targets.iter().map(Target::name)).join(", ")
}

impl<'w> Strike<'w> {
    /// The coordinators: the leader first, and the others in random order.
    pub(super) fn nodes(&mut self) -> Vec<Target<'w>> {
        let mut nodes = self.world.nodes();
        nodes.swap(0, self.leader as usize - 1);
        self.rng.shuffle(&mut nodes[1..]);
        nodes
    }

    pub(super) fn one_of<T>(&mut self, choices: Vec<T>) -> Result<T> {
        self.rng.choice(choices).context("there is nothing to aim at")
    }

    pub(super) fn aim(&mut self, aim: Aim) -> Result<Vec<Target<'w>>> {
        let is_producer = |role: &Role| matches!(role, Role::Producer { .. });
        let candidates = match aim {
            Aim::Coordinators => return Ok(self.nodes()),
            Aim::Producers => return Ok(self.world.clients(is_producer)),
            Aim::Leader => self.nodes()[..1].to_vec(),
            Aim::Follower => self.nodes()[1..].to_vec(),
            Aim::Producer => self.world.clients(is_producer),
            Aim::Appender => self.world.clients(|role| matches!(role, Role::EventStore { .. })),
            Aim::Consumer => self.world.clients(|role| matches!(role, Role::Consumer { .. })),
        };
        Ok(vec![self.one_of(candidates)?])
    }

    /// The leader as often as all the followers together.
    pub(super) fn leader_or_follower(&mut self) -> Result<Target<'w>> {
        let aim = if self.rng.bool() { Aim::Leader } else { Aim::Follower };
        Ok(self.aim(aim)?.remove(0))
    }

    /// A shard that producers write to.
    pub(super) async fn some_shard(&mut self) -> Result<Located> {
        let shards = self.prove(async || self.world.locate_shards().await).await?;
        self.one_of(shards.into_iter().filter(|shard| shard.current).collect())
    }

    /// Repeats `look` until it succeeds, or fails with its last error.
    pub(super) async fn prove<T>(&self, look: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.patience;
        loop {
            match look().await {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                result => return result,
            }
        }
    }

    /// Applies the rules, and waits until they have dropped packets. Returns how many.
    pub(super) async fn drop_packets(&self, rules: Vec<Rule>) -> Result<u64> {
        self.filter(rules, "drop").await
    }

    /// The same, and each packet's connection is reset, so that TCP never delivers it later.
    pub(super) async fn reset_connections(&self, rules: Vec<Rule>) -> Result<u64> {
        self.filter(rules, "reject with tcp reset").await
    }

    async fn filter(&self, rules: Vec<Rule>, verdict: &str) -> Result<u64> {
        let table = &format!("strike{}", self.number);
        try_join_all(rules.iter().map(|(machine, matching)| machine.filter(table, matching, verdict)))
            .await?;
        self.prove(async || {
            let dropped =
                try_join_all(rules.iter().map(|(machine, _)| machine.dropped(table))).await?.iter().sum();
            ensure!(dropped > 0, "no packet was dropped");
            Ok(dropped)
        })
        .await
    }

    /// Waits until `witness` follows another node than the old leader, unless other faults may prevent that.
    pub(super) async fn succession(&self, witness: &Target<'_>) -> Result<String> {
        let (Target::Coordinator(node, _), true) = (witness, self.alone) else { return Ok(String::new()) };
        self.prove(async || {
            let leader = self.world.node_admins()[node.id() as usize - 1].cluster().await?.leader_id;
            let successor =
                leader.filter(|&leader| leader != self.leader).context("no other node took over")?;
            Ok(format!("; coordinator-{successor} took over"))
        })
        .await
    }
}
