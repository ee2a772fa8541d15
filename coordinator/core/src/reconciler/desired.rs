//! What the state wants Redis to have for one incarnation of a stream.

use std::collections::BTreeMap;

use rsc_protocol::{Incarnation, ShardIndex, ShardKey, StreamName};

use crate::state::{State, Tombstone};
use crate::stream::Stream;

/// A stream whose shards must match it, or a deleted one whose shards must go.
#[derive(Clone, Copy)]
pub(super) enum Desired<'a> {
    Stream(&'a Stream),
    Tombstone(Incarnation, &'a Tombstone),
}

impl<'a> Desired<'a> {
    pub(super) fn find(state: &'a State, name: &StreamName, incarnation: Incarnation) -> Option<Self> {
        let stream = state.streams.get(name).filter(|stream| stream.incarnation == incarnation);
        stream
            .map(Self::Stream)
            .or_else(|| Some(Self::Tombstone(incarnation, state.tombstones.get(&incarnation)?)))
    }

    pub(super) fn incarnation(self) -> Incarnation {
        match self {
            Self::Stream(stream) => stream.incarnation,
            Self::Tombstone(incarnation, _) => incarnation,
        }
    }

    pub(super) fn keys(self) -> BTreeMap<ShardIndex, &'a ShardKey> {
        match self {
            Self::Stream(Stream { layout, .. }) => {
                layout.shards.keys().filter_map(|&index| Some((index, layout.key(index)?))).collect()
            }
            Self::Tombstone(_, tombstone) => {
                tombstone.keys.iter().map(|(index, key)| (*index, key)).collect()
            }
        }
    }
}
