//! The slot map: which primary serves each slot, and which replicas could replace it.

use std::ops::RangeInclusive;

use redis::Value;
use rsc_protocol::{SLOT_COUNT, SlotMap};

use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::reply::decode;

/// A primary and its slots.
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
pub(crate) struct Routes {
    pub is_cluster: bool,
    /// In the order of their lowest slots.
    pub primaries: Vec<Address>,
    /// The Cluster's id for each of `primaries`.
    pub ids: Vec<Option<String>>,
    /// Ascending, each with its index in `primaries`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
    /// For each of `primaries`, those that could take its place.
    pub replicas: Vec<Vec<Address>>,
}

impl Routes {
    pub(crate) fn single(primary: Address, replicas: Vec<Address>) -> Self {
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
    pub(crate) fn of_cluster(rows: Vec<Vec<Value>>, from: &Address) -> Result<Self, Error> {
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
            let index = routes.primaries.iter().position(|known| known == primary).unwrap_or_else(|| {
                routes.primaries.push(primary.clone());
                routes.ids.push(id.clone());
                routes.replicas.push(replicas.iter().map(|(address, _)| address.clone()).collect());
                routes.primaries.len() - 1
            });
            routes.ranges.push((range, index));
        }
        if routes.ranges.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "the cluster has assigned no slots"));
        }
        Ok(routes)
    }

    pub(crate) fn primary_of(&self, slot: u16) -> Option<&Address> {
        let (range, index) =
            self.ranges.get(self.ranges.partition_point(|(range, _)| *range.end() < slot))?;
        range.contains(&slot).then(|| &self.primaries[*index])
    }

    pub(crate) fn replicas_of(&self, primary: &Address) -> &[Address] {
        self.primaries.iter().position(|it| it == primary).map_or(&[], |index| &self.replicas[index])
    }

    pub(crate) fn slot_map(&self) -> SlotMap {
        let mut primaries = vec![Vec::new(); self.primaries.len()];
        for (range, index) in &self.ranges {
            primaries[*index].push(range.clone());
        }
        SlotMap { primaries }
    }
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
            drop(crate::reply::RetryHint::of(&value, &from));
            if let Ok(routes) = decode(value).and_then(|rows| Routes::of_cluster(rows, &from)) {
                routes.slot_map();
                for slot in [0, 8191, SLOT_COUNT - 1] {
                    assert!(routes.primary_of(slot).is_none_or(|it| routes.primaries.contains(it)));
                }
            }
        });
    }
}
