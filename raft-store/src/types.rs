//! The types that openraft is instantiated with. All are stored, so a change needs a new [`FORMAT`].

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The version in front of everything in a data directory.
pub(crate) const FORMAT: u8 = 1;

openraft::declare_raft_types!(
    /// openraft's types. Its node id is a [`RaftId`].
    pub Types: D = Payload, R = Payload, NodeId = RaftId, Node = Peer
);

/// The random id of one data directory, and the only id by which Raft knows a node.
pub type RaftId = u64;
/// An entry's leader and index.
pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
/// The term, and whom the node voted for in it.
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
/// An entry of the log.
pub type Entry = openraft::type_config::alias::EntryOf<Types>;
/// What a snapshot covers.
pub type SnapshotMeta = openraft::type_config::alias::SnapshotMetaOf<Types>;
/// A snapshot and what it covers.
pub type Snapshot = openraft::type_config::alias::SnapshotOf<Types, Payload>;

/// What the membership records of a node, besides its [`RaftId`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// The id that its operator gave it.
    pub node_id: u64,
    /// Where it listens.
    pub url: String,
}

/// A command, reply or snapshot. It prints only its length, since it may hold secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload(pub Bytes);

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl serde::de::Visitor<'_> for Visitor {
            type Value = Payload;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_byte_buf<E>(self, bytes: Vec<u8>) -> Result<Payload, E> {
                Ok(Payload(bytes.into()))
            }
        }

        deserializer.deserialize_byte_buf(Visitor)
    }
}
