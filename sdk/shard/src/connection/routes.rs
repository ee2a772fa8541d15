//! Finds out what the deployment is, and which primary serves each slot.
//!
//! The answer may be stale. That costs a redirect or an error, never a write in the wrong place.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use rsc_protocol::{SLOT_COUNT, SlotMap};
use tokio::time::sleep;

use super::Redis;
use super::config::Address;
use super::line::Line;
use super::node::Lane;
use super::reply::decode;
use super::sentinels::Sentinels;
use super::socket::{Mode, Socket};
use crate::{Error, ErrorKind, limits};

/// A primary's place in the deployment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlotOwner {
    /// `host:port`.
    pub address: String,
    /// Its id in a Redis Cluster.
    pub node_id: Option<String>,
    /// The slots that it serves, ascending.
    pub slots: Vec<RangeInclusive<u16>>,
}

impl SlotOwner {
    /// Whether `slot` is one of its slots.
    pub fn serves(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Routes {
    pub is_cluster: bool,
    /// In the order of their lowest slots.
    pub primaries: Vec<Address>,
    /// The Cluster's id for each of `primaries`.
    ids: Vec<Option<String>>,
    /// Ascending, each with its place in `primaries`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
    /// For each of `primaries`, those that could take its place.
    replicas: Vec<Vec<Address>>,
}

impl Routes {
    fn single(primary: Address, replicas: Vec<Address>) -> Self {
        let ranges = vec![(0..=SLOT_COUNT - 1, 0)];
        Self {
            is_cluster: false,
            primaries: vec![primary],
            ids: vec![None],
            ranges,
            replicas: vec![replicas],
        }
    }

    /// Reads the reply to `CLUSTER SLOTS`: rows of a first slot, a last slot, the primary and its replicas.
    fn of_cluster(rows: Vec<Vec<Value>>, from: &Address) -> Result<Self, Error> {
        let mut parsed = Vec::new();
        for row in rows {
            let mut row = row.into_iter();
            let mut slot = || decode::<u16>(row.next().unwrap_or_default());
            let range = slot()?..=slot()?;
            let nodes = row.map(|node| {
                let mut node = decode::<Vec<Value>>(node)?.into_iter();
                let host: Option<String> = decode(node.next().unwrap_or_default())?;
                let address = from.peer(&host.unwrap_or_default(), decode(node.next().unwrap_or_default())?);
                Ok((address, decode::<Option<String>>(node.next().unwrap_or_default())?))
            });
            parsed.push((range, nodes.collect::<Result<Vec<_>, Error>>()?));
        }
        parsed.sort_by_key(|(range, _)| *range.start());

        let mut routes =
            Self { is_cluster: true, primaries: vec![], ids: vec![], ranges: vec![], replicas: vec![] };
        for (range, nodes) in parsed {
            let Some(((primary, id), replicas)) = nodes.split_first() else { continue };
            let place = routes.primaries.iter().position(|known| known == primary).unwrap_or_else(|| {
                routes.primaries.push(primary.clone());
                routes.ids.push(id.clone());
                routes.replicas.push(replicas.iter().map(|(address, _)| address.clone()).collect());
                routes.primaries.len() - 1
            });
            routes.ranges.push((range, place));
        }
        if routes.ranges.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "the cluster has assigned no slots"));
        }
        Ok(routes)
    }

    pub(super) fn primary_of(&self, slot: u16) -> Option<&Address> {
        let (range, place) =
            self.ranges.get(self.ranges.partition_point(|(range, _)| *range.end() < slot))?;
        range.contains(&slot).then(|| &self.primaries[*place])
    }

    pub(super) fn replicas_of(&self, primary: &Address) -> &[Address] {
        self.primaries.iter().position(|it| it == primary).map_or(&[], |place| &self.replicas[place])
    }

    pub(super) fn slot_map(&self) -> SlotMap {
        let mut primaries = vec![Vec::new(); self.primaries.len()];
        for (range, place) in &self.ranges {
            primaries[*place].push(range.clone());
        }
        SlotMap { primaries }
    }
}

impl Redis {
    /// Which primary serves which slots now, by their lowest. In a Cluster one node's answer is enough, so
    /// this works while a primary is down. Cancel-safe.
    pub async fn slot_owners(&self) -> Result<Vec<SlotOwner>, Error> {
        let routes = self.within_timeout(self.refresh(limits::SETTLE)).await?;
        let owners = routes.primaries.iter().zip(routes.ids.clone()).zip(routes.slot_map().primaries);
        let owner = |((address, node_id), slots): ((&Address, _), _)| SlotOwner {
            address: address.to_string(),
            node_id,
            slots,
        };
        Ok(owners.map(owner).collect())
    }

    pub(super) async fn discover(&self) -> Result<Routes, Error> {
        let config = &self.0.config;
        if let Some(sentinels) = &self.0.sentinels {
            return first_answer(sentinels.all().iter().map(|it| self.ask_sentinel(sentinels, &it.line)))
                .await;
        }
        let known = self.0.routes.borrow().clone();
        if let Some(known) = known.filter(|known| known.is_cluster) {
            // Shuffled, so that clients spread out and no node's stale view is taken every time.
            let mut nodes = known.primaries.clone();
            fastrand::shuffle(&mut nodes);
            let others = config.seeds.iter().chain(known.replicas.iter().flatten());
            nodes.extend(others.filter(|node| !known.primaries.contains(node)).cloned());
            return first_answer(nodes.iter().map(|address| self.ask_member(address))).await;
        }

        let first = first_answer(config.seeds.iter().map(|address| self.ask_seed(address))).await?;
        if first.is_cluster || config.seeds.len() == 1 {
            return Ok(first);
        }
        // Standalone servers share no data unless one follows the other, so a guess could split a stream.
        let others = config.seeds.iter().filter(|seed| !first.primaries.contains(seed));
        let patience = config.dialer.timeout / 4;
        let rivals = join_all(
            others.map(async |seed| self.node(seed).witness.ask(patience, self.ask_seed(seed)).await),
        )
        .await;
        match rivals.into_iter().flatten().next() {
            Some(rival) => {
                let (one, other) = (&first.primaries[0], &rival.primaries[0]);
                let problem = format_args!("{one} and {other} are both primaries, and not of one cluster");
                Err(Error::new(ErrorKind::Invalid, problem))
            }
            None => Ok(first),
        }
    }

    async fn control(&self, address: &Address) -> Result<Arc<Socket>, Error> {
        self.node(address).lane(Lane::Control).socket().await
    }

    async fn ask_seed(&self, address: &Address) -> Result<Routes, Error> {
        match self.control(address).await?.greet().await? {
            Mode::Standalone => {
                let others = self.0.config.seeds.iter().filter(|seed| *seed != address);
                Ok(Routes::single(address.clone(), others.cloned().collect()))
            }
            Mode::Cluster => self.ask_member(address).await,
            Mode::Sentinel => {
                let advice =
                    format_args!("it is a Sentinel; use redis+sentinel://{address}/<primary's name>");
                Err(Error::new(ErrorKind::Invalid, advice).at(address))
            }
        }
    }

    async fn ask_member(&self, address: &Address) -> Result<Routes, Error> {
        let rows = self.control(address).await?.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        Routes::of_cluster(rows, address).map_err(|error| error.at(address))
    }

    async fn ask_sentinel(&self, sentinels: &Sentinels, line: &Line) -> Result<Routes, Error> {
        let (primary, replicas) = sentinels.locate(line).await?;
        // A Sentinel that missed a failover names a replica, which this refuses.
        self.control(&primary).await?.greet().await?;
        Ok(Routes::single(primary, replicas))
    }
}

/// Starts the probes one after another without waiting for the slow, and takes the first success. Among
/// errors, one that needs a person's attention wins.
pub(super) async fn first_answer<T>(
    probes: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<T, Error> {
    let mut running = FuturesUnordered::new();
    for (place, probe) in (0u32..).zip(probes) {
        running.push(async move {
            if place > 0 {
                sleep(limits::PROBE_STAGGER * place).await;
            }
            probe.await
        });
    }
    let mut worst: Option<Error> = None;
    while let Some(result) = running.next().await {
        match result {
            Ok(answer) => return Ok(answer),
            Err(error) => {
                worst = worst.filter(|worst| !worst.is_retryable() || error.is_retryable()).or(Some(error))
            }
        }
    }
    Err(worst.unwrap_or_else(|| Error::new(ErrorKind::Invalid, "no node is known")).before_sending())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_any_slot_table_or_redirect_is_an_error_or_can_be_used() {
        let samples = [
            "*2\r\n*4\r\n:0\r\n:8191\r\n*3\r\n$1\r\na\r\n:7000\r\n$2\r\nid\r\n*2\r\n_\r\n:7002\r\n\
             *3\r\n:8192\r\n:16383\r\n*2\r\n$0\r\n\r\n:7001\r\n",
            "-MOVED 3999 127.0.0.1:6381\r\n",
        ];
        let from = Address { host: "seed".into(), port: 1 };
        rsc_testkit::fuzz(&samples, |bytes| {
            let Ok(value) = redis::parse_redis_value(bytes) else { return };
            drop(super::super::reply::Detour::of(&value, &from));
            if let Ok(routes) = decode(value).and_then(|rows| Routes::of_cluster(rows, &from)) {
                routes.slot_map();
                for slot in [0, 8191, SLOT_COUNT - 1] {
                    assert!(routes.primary_of(slot).is_none_or(|it| routes.primaries.contains(it)));
                }
            }
        });
    }
}
