//! Bootstraps one cluster from new nodes that were given the same peers.
//!
//! Raft cannot start before its first voters are known, and their Raft ids are random, so nobody can configure them.
//! A majority of the peers therefore first agrees on an [`InitialCluster`] by single-decree Paxos: whichever nodes
//! propose, crash or are partitioned, at most one is chosen. A node that hears of an existing cluster takes no part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use openraft::Membership;
use rsc_raft_store::{Peer, RaftId, codec};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::engine::Engine;
use crate::limits::POLL_INTERVAL;
use crate::message::{Ballot, InitialCluster, Promises, Reply, Request};

impl Promises {
    /// Paxos's prepare or, with a value, its accept.
    fn step(&mut self, ballot: Ballot, initial: Option<InitialCluster>) {
        if ballot >= self.ballot {
            self.ballot = ballot;
            if let Some(initial) = initial {
                self.accepted = Some((ballot, initial));
            }
        }
    }
}

/// The value that a proposer must adopt in place of its own: it may have been chosen without anyone knowing.
fn latest_accepted(promises: Vec<Promises>) -> Option<InitialCluster> {
    let accepted = promises.into_iter().filter_map(|promises| promises.accepted);
    accepted.max_by_key(|(ballot, _)| *ballot).map(|(_, initial)| initial)
}

/// Acts as a Paxos acceptor for one request of a proposer, which may be this node.
pub(crate) async fn act_as_acceptor(
    engine: &Arc<Engine>,
    ballot: Ballot,
    initial: Option<InitialCluster>,
) -> Result<Promises, String> {
    let abstains = engine.join || engine.knows_of_cluster.load(Ordering::Relaxed);
    let step = engine.with_identity(move |file| {
        if abstains || file.get().cluster_id.is_some() {
            return Ok(None);
        }
        let mut promises = Promises::read(&file.get().bootstrap)?;
        promises.step(ballot, initial);
        file.set_bootstrap(codec::encode(Promises::FORMAT, &promises)?)?;
        Ok(Some(promises))
    });
    step.await?.ok_or_else(|| "it takes no part in bootstrapping a cluster".into())
}

/// Runs until this node belongs to a cluster. `stored` is what it had promised when it started.
pub(crate) async fn run(engine: &Arc<Engine>, stored: Promises) {
    if let Some((_, initial)) = stored.accepted
        && engine.cluster_id() == Some(initial.cluster_id)
    {
        // The previous process may have died after storing the cluster id and before writing the first entry.
        return initialize(engine, initial).await;
    }
    let mut proposer = Proposer { engine, in_a_cluster: BTreeSet::new(), round: stored.ballot.round };
    let mut majority_since = None;
    while !engine.join && engine.cluster_id().is_none() {
        let present = proposer.poll_peers().await;
        if proposer.in_a_cluster.is_empty() && proposer.is_majority(present.len()) {
            // Waiting lets an absent node show that a cluster exists, and lets the lowest id propose alone.
            let some_absent = present.len() < engine.peers.len();
            let not_lowest = present.values().any(|peer| peer.node_id < engine.node_id());
            let wait = engine
                .client
                .timings
                .founding_wait
                .saturating_mul(u32::from(some_absent) + u32::from(not_lowest));
            let waited = majority_since.get_or_insert_with(Instant::now).elapsed() >= wait;
            if waited && some_absent && !engine.majority_may_bootstrap.load(Ordering::Relaxed) {
                let message = format_args!(
                    "no cluster is founded until every peer answers, since a silent one may hold an earlier \
                     cluster's data. If a majority has lost its data, restore a backup"
                );
                engine.client.warnings.warn("bootstrap", engine.node_id(), message);
            } else if waited
                && let Some(initial) = proposer.propose(&present).await
                && initial.voters.contains(&engine.raft_id)
            {
                return initialize(engine, initial).await;
            }
        } else {
            majority_since = None;
        }
        sleep(POLL_INTERVAL.mul_f64(1.0 + fastrand::f64())).await;
    }
}

/// Writes the chosen membership as the first entry of the log.
async fn initialize(engine: &Arc<Engine>, initial: InitialCluster) {
    let InitialCluster { cluster_id, voters, nodes } = initial;
    let absent =
        Vec::from_iter(nodes.iter().filter(|(id, _)| !voters.contains(id)).map(|(_, it)| it.node_id));
    // Raft refuses this once it has a vote or an entry. Several voters may do it, as they hold the same value.
    if engine.bind_to_cluster(cluster_id).await.is_ok()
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

/// The Paxos proposer.
struct Proposer<'a> {
    engine: &'a Arc<Engine>,
    /// Peers that belonged to a cluster when they last answered. One that stops answering stays listed.
    in_a_cluster: BTreeSet<u64>,
    /// The highest round seen.
    round: u64,
}

impl Proposer<'_> {
    fn is_majority(&self, nodes: usize) -> bool {
        nodes > self.engine.peers.len() / 2
    }

    /// The peers that could bootstrap a cluster now, this node included.
    async fn poll_peers(&mut self) -> BTreeMap<RaftId, Peer> {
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
                            "cannot help bootstrap a cluster: it was not given the same peers",
                        );
                    }
                }
            }
        }
        engine.knows_of_cluster.store(!in_a_cluster.is_empty(), Ordering::Relaxed);
        present
    }

    /// Runs one ballot. Returns the chosen value, which may be another proposer's.
    async fn propose(&mut self, present: &BTreeMap<RaftId, Peer>) -> Option<InitialCluster> {
        self.round = self.round.saturating_add(1);
        let ballot = Ballot { round: self.round, proposer: self.engine.raft_id };
        // On our own disk first, so that a restart never uses this ballot for another value.
        act_as_acceptor(self.engine, ballot, None).await.ok()?;

        let promises = self.run_phase(present, ballot, None).await?;
        let initial = latest_accepted(promises).unwrap_or_else(|| {
            let is_absent = |peer: &Peer| !present.values().any(|other| other == peer);
            let placeholders =
                self.engine.configured_peers().filter(is_absent).map(|peer| (fastrand::u64(..), peer));
            InitialCluster {
                cluster_id: Uuid::new_v4(),
                voters: present.keys().copied().collect(),
                nodes: placeholders.chain(present.clone()).collect(),
            }
        });
        self.run_phase(present, ballot, Some(&initial)).await?;
        Some(initial)
    }

    /// Runs one phase of a ballot. Returns the promises of those that granted it, if they are a majority.
    async fn run_phase(
        &mut self,
        present: &BTreeMap<RaftId, Peer>,
        ballot: Ballot,
        initial: Option<&InitialCluster>,
    ) -> Option<Vec<Promises>> {
        let engine = self.engine;
        let answers = join_all(present.iter().map(async |(&raft_id, peer)| {
            if raft_id == engine.raft_id {
                return act_as_acceptor(engine, ballot, initial.cloned()).await.ok();
            }
            match engine
                .client
                .call(&peer.url, Some(raft_id), &Request::Bootstrap(ballot, initial.cloned()))
                .await
            {
                Ok(Reply::Bootstrap(promises)) => Some(promises),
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

    fn initial(id: u128) -> InitialCluster {
        InitialCluster { cluster_id: Uuid::from_u128(id), voters: BTreeSet::new(), nodes: BTreeMap::new() }
    }

    /// Three proposers take turns at random, each reaching a random part of three nodes.
    #[test]
    fn competing_proposers_never_choose_two_values() {
        let mut chosen_twice = 0;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut nodes: [Promises; 3] = Default::default();
            let mut pending: [Option<(Ballot, InitialCluster)>; 3] = Default::default();
            let mut chosen = Vec::new();
            for round in 1..30 {
                let proposer = random.usize(..3);
                let (ballot, proposed) = match pending[proposer].take() {
                    Some((ballot, initial)) => (ballot, Some(initial)),
                    None => (Ballot { round, proposer: proposer as u64 }, None),
                };
                let mut granted = Vec::new();
                for node in nodes.iter_mut().filter(|_| random.u8(..3) > 0) {
                    node.step(ballot, proposed.clone());
                    granted.extend((node.ballot == ballot).then(|| node.clone()));
                }
                match proposed {
                    _ if granted.len() < 2 => {}
                    Some(initial) => chosen.push(initial),
                    None => {
                        let initial = latest_accepted(granted).unwrap_or_else(|| initial(round.into()));
                        pending[proposer] = Some((ballot, initial));
                    }
                }
            }
            assert!(chosen.windows(2).all(|pair| pair[0] == pair[1]), "seed {seed}");
            chosen_twice += usize::from(chosen.len() > 1);
        }
        assert!(chosen_twice > 500, "only {chosen_twice} runs had competing proposers");
    }
}
