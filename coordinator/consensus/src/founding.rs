//! Turns new nodes with the same peers into one cluster.
//!
//! Raft cannot start before its first voters are known, and those are data directories whose names nobody can
//! configure. So a majority of the peers first agrees on a [`Charter`], by single-decree Paxos: whichever nodes
//! propose, crash or are cut off, at most one is chosen. A node that hears of an existing cluster takes no part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use openraft::Membership;
use rsc_raft_store::codec::{self, CodecError};
use rsc_raft_store::{Peer, RaftId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::config::LOOK_INTERVAL;
use crate::engine::Engine;
use crate::message::{Reply, Request};

/// The version of stored [`Promises`].
const FORMAT: u8 = 1;

/// A cluster's id and first members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charter {
    cluster_id: Uuid,
    voters: BTreeSet<RaftId>,
    /// The voters, and for each peer that was absent a learner that no directory answers to.
    nodes: BTreeMap<RaftId, Peer>,
}

/// Names and orders the attempts to have a charter chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ballot {
    round: u64,
    proposer: RaftId,
}

/// What one node has promised. It is on disk before anyone hears of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Promises {
    /// No lower ballot is heeded.
    ballot: Ballot,
    accepted: Option<(Ballot, Charter)>,
}

impl Promises {
    pub(crate) fn read(stored: &[u8]) -> Result<Self, CodecError> {
        if stored.is_empty() { Ok(Self::default()) } else { codec::decode(FORMAT, stored) }
    }

    fn step(&mut self, ballot: Ballot, charter: Option<Charter>) {
        if ballot >= self.ballot {
            self.ballot = ballot;
            if let Some(charter) = charter {
                self.accepted = Some((ballot, charter));
            }
        }
    }
}

/// The charter that a proposer must carry on with: it may have been chosen without anyone knowing.
fn latest_accepted(promises: Vec<Promises>) -> Option<Charter> {
    let accepted = promises.into_iter().filter_map(|promises| promises.accepted);
    accepted.max_by_key(|(ballot, _)| *ballot).map(|(_, charter)| charter)
}

/// Takes one step for a proposer, which may be this node.
pub(crate) async fn take_step(
    engine: &Arc<Engine>,
    ballot: Ballot,
    charter: Option<Charter>,
) -> Result<Promises, String> {
    let abstains = engine.join || engine.knows_of_cluster.load(Ordering::Relaxed);
    let step = engine.with_identity(move |file| {
        if abstains || file.get().cluster_id.is_some() {
            return Ok(None);
        }
        let mut promises = Promises::read(&file.get().founding)?;
        promises.step(ballot, charter);
        file.set_founding(codec::encode(FORMAT, &promises)?)?;
        Ok(Some(promises))
    });
    step.await?.ok_or_else(|| "it takes no part in founding a cluster".into())
}

/// Runs until this node belongs to a cluster. `stored` is what it had promised when it started.
pub(crate) async fn run(engine: &Arc<Engine>, stored: Promises) {
    if let Some((_, charter)) = stored.accepted
        && engine.cluster_id() == Some(charter.cluster_id)
    {
        // The last process may have died between entering the cluster and writing its first entry.
        return begin(engine, charter).await;
    }
    let mut founder = Founder { engine, in_a_cluster: BTreeSet::new(), round: stored.ballot.round };
    let mut majority_since = None;
    while !engine.join && engine.cluster_id().is_none() {
        let present = founder.look().await;
        if founder.in_a_cluster.is_empty() && founder.is_majority(present.len()) {
            // Waiting lets an absent node show that a cluster exists, and lets the lowest id propose alone.
            let some_absent = present.len() < engine.peers.len();
            let not_lowest = present.values().any(|peer| peer.node_id < engine.node_id());
            let wait = engine
                .client
                .timings
                .founding_wait
                .saturating_mul(u32::from(some_absent) + u32::from(not_lowest));
            let waited = majority_since.get_or_insert_with(Instant::now).elapsed() >= wait;
            if waited && some_absent && !engine.majority_may_found.load(Ordering::Relaxed) {
                let message = format_args!(
                    "no cluster is founded until every peer answers, since a silent one may hold an earlier \
                     cluster's data. If a majority has lost its data, restore a backup"
                );
                engine.client.warnings.warn("founding", engine.node_id(), message);
            } else if waited
                && let Some(charter) = founder.propose(&present).await
                && charter.voters.contains(&engine.raft_id)
            {
                return begin(engine, charter).await;
            }
        } else {
            majority_since = None;
        }
        sleep(LOOK_INTERVAL.mul_f64(1.0 + fastrand::f64())).await;
    }
}

async fn begin(engine: &Arc<Engine>, charter: Charter) {
    let Charter { cluster_id, voters, nodes } = charter;
    let absent =
        Vec::from_iter(nodes.iter().filter(|(id, _)| !voters.contains(id)).map(|(_, it)| it.node_id));
    // Raft refuses this once it has a vote or an entry. Several voters may do it, as they hold the same charter.
    if engine.enter(cluster_id).await.is_ok()
        && let Ok(membership) = Membership::new(vec![voters], nodes)
        && engine.raft.initialize(membership).await.is_ok()
    {
        tracing::info!(%cluster_id, "founded a cluster");
        if !absent.is_empty() {
            tracing::warn!(
                "the cluster is new and empty, and was founded without nodes {absent:?}. They have no vote until \
                 they start, so keep the founders up until then"
            );
        }
    }
}

struct Founder<'a> {
    engine: &'a Arc<Engine>,
    /// Peers that belonged to a cluster when they last answered. Falling silent does not take one off.
    in_a_cluster: BTreeSet<u64>,
    /// The highest round seen.
    round: u64,
}

impl Founder<'_> {
    fn is_majority(&self, nodes: usize) -> bool {
        nodes > self.engine.peers.len() / 2
    }

    /// The peers that could found a cluster now, this node included.
    async fn look(&mut self) -> BTreeMap<RaftId, Peer> {
        let Self { engine, in_a_cluster, .. } = self;
        // Nodes are never started at the same instant, so the first moments are no cause for a warning.
        let overdue = engine.started.elapsed() > engine.client.timings.founding_wait;
        let warn = |topic, peer, message: &str| {
            if overdue {
                engine.client.warnings.warn(topic, peer, format_args!("node {peer} {message}"));
            }
        };
        let answers = join_all(engine.configured_peers().map(async |peer| {
            let is_me = peer.node_id == engine.node_id();
            (if is_me { Ok(engine.hello()) } else { engine.client.hello(&peer).await }, peer)
        }));

        let mut present = BTreeMap::new();
        for (answer, peer) in answers.await {
            match answer {
                Err(why) if overdue => engine.client.report(&peer, &why),
                Err(_) => {}
                Ok(hello) if hello.cluster_id.is_some() => {
                    in_a_cluster.insert(peer.node_id);
                    let message = "belongs to a cluster, whose leader has yet to take this node in. A node that \
                                   is not a member must be added. If a majority has lost its data, restore a backup";
                    warn("waiting", peer.node_id, message);
                }
                Ok(hello) => {
                    in_a_cluster.remove(&peer.node_id);
                    if hello.peers == engine.peers && !hello.join {
                        present.insert(hello.raft_id, peer);
                    } else {
                        warn(
                            "peers",
                            peer.node_id,
                            "cannot help found a cluster: it was not given the same peers",
                        );
                    }
                }
            }
        }
        engine.knows_of_cluster.store(!in_a_cluster.is_empty(), Ordering::Relaxed);
        present
    }

    /// One ballot. Returns the chosen charter, which need not be the one that this node would have written.
    async fn propose(&mut self, present: &BTreeMap<RaftId, Peer>) -> Option<Charter> {
        self.round = self.round.saturating_add(1);
        let ballot = Ballot { round: self.round, proposer: self.engine.raft_id };
        // On our own disk first, so that a restart never uses this ballot for another charter.
        take_step(self.engine, ballot, None).await.ok()?;

        let promises = self.ask(present, ballot, None).await?;
        let charter = latest_accepted(promises).unwrap_or_else(|| {
            let is_absent = |peer: &Peer| !present.values().any(|other| other == peer);
            let vacant =
                self.engine.configured_peers().filter(is_absent).map(|peer| (fastrand::u64(..), peer));
            Charter {
                cluster_id: Uuid::new_v4(),
                voters: present.keys().copied().collect(),
                nodes: vacant.chain(present.clone()).collect(),
            }
        });
        self.ask(present, ballot, Some(&charter)).await?;
        Some(charter)
    }

    /// The promises of those that heeded `ballot`, if they are a majority.
    async fn ask(
        &mut self,
        present: &BTreeMap<RaftId, Peer>,
        ballot: Ballot,
        charter: Option<&Charter>,
    ) -> Option<Vec<Promises>> {
        let engine = self.engine;
        let answers = join_all(present.iter().map(async |(&raft_id, peer)| {
            if raft_id == engine.raft_id {
                return take_step(engine, ballot, charter.cloned()).await.ok();
            }
            match engine
                .client
                .call(&peer.url, Some(raft_id), &Request::Found(ballot, charter.cloned()))
                .await
            {
                Ok(Reply::Found(promises)) => Some(promises),
                _ => None,
            }
        }));
        let mut answers: Vec<Promises> = answers.await.into_iter().flatten().collect();
        self.round = answers.iter().map(|promises| promises.ballot.round).fold(self.round, u64::max);
        answers.retain(|promises| promises.ballot == ballot);
        self.is_majority(answers.len()).then_some(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charter(id: u128) -> Charter {
        Charter { cluster_id: Uuid::from_u128(id), voters: BTreeSet::new(), nodes: BTreeMap::new() }
    }

    /// Three proposers take turns at random, each reaching a random part of three nodes.
    #[test]
    fn rival_proposers_never_choose_two_charters() {
        let mut chosen_twice = 0;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut nodes: [Promises; 3] = Default::default();
            let mut pending: [Option<(Ballot, Charter)>; 3] = Default::default();
            let mut chosen = Vec::new();
            for round in 1..30 {
                let proposer = random.usize(..3);
                let (ballot, proposed) = match pending[proposer].take() {
                    Some((ballot, charter)) => (ballot, Some(charter)),
                    None => (Ballot { round, proposer: proposer as u64 }, None),
                };
                let mut heeded = Vec::new();
                for node in nodes.iter_mut().filter(|_| random.u8(..3) > 0) {
                    node.step(ballot, proposed.clone());
                    heeded.extend((node.ballot == ballot).then(|| node.clone()));
                }
                match proposed {
                    _ if heeded.len() < 2 => {}
                    Some(charter) => chosen.push(charter),
                    None => {
                        let charter = latest_accepted(heeded).unwrap_or_else(|| charter(round.into()));
                        pending[proposer] = Some((ballot, charter));
                    }
                }
            }
            assert!(chosen.windows(2).all(|pair| pair[0] == pair[1]), "seed {seed}");
            chosen_twice += usize::from(chosen.len() > 1);
        }
        assert!(chosen_twice > 500, "only {chosen_twice} runs had rivals");
    }
}
