//! The stored form of the `rsc-protocol` types that the state holds, as serde's remote derives.
//!
//! The attributes that those types have for HTTP do not apply here. A new field or variant there does not compile
//! until it is added here too.

use std::ops::RangeInclusive;

use rsc_protocol::{self as protocol, EntryId};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::StreamSettings")]
pub(crate) struct StreamSettings {
    keep: u64,
    retention_ms: u64,
    max_len: u64,
    #[serde(with = "Overflow")]
    overflow: protocol::Overflow,
    min_replicas: u32,
    #[serde(default)]
    min_replicas_auto: bool,
    #[serde(default, with = "StreamFormat")]
    format: protocol::StreamFormat,
    #[serde(default, with = "Autoscale")]
    autoscale: protocol::Autoscale,
    #[serde(default = "protocol::StreamSettings::default_target_rate")]
    target_rate: u64,
    #[serde(default)]
    autoscale_dry_run: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::Autoscale")]
enum Autoscale {
    Off,
    Between { min: u32, max: u32 },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::http::AutoscaleVerdict")]
pub(crate) enum AutoscaleVerdict {
    Steady,
    Scale,
    Advise,
    HotKey,
    AtMaximum,
    Barrier,
    UnguardedMembers,
    Limit,
    RolledBack,
    Other,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::StreamFormat")]
enum StreamFormat {
    Plain,
    Packed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::Overflow")]
enum Overflow {
    PushBack,
    DropOldest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::KeyLayout")]
pub(crate) enum KeyLayout {
    Plain,
    Balanced,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::StartFrom")]
pub(crate) enum StartFrom {
    Latest,
    Earliest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::GroupOrder")]
pub(crate) enum GroupOrder {
    Shard,
    Key,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::SlotMap")]
pub(crate) struct SlotMap {
    primaries: Vec<Vec<RangeInclusive<u16>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "protocol::shard::Watermark")]
pub(crate) struct Watermark {
    added: u64,
    reports: u64,
    newest: EntryId,
    #[serde(default)]
    arrivals: u64,
}

/// A remote derive does not reach inside an `Option`, so this writes a module that does.
macro_rules! optional {
    ($module:ident, $type:ident, $remote:literal) => {
        pub(crate) mod $module {
            use rsc_protocol::$type;
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            #[derive(Serialize, Deserialize)]
            struct Stored(#[serde(with = $remote)] $type);

            pub(crate) fn serialize<S: Serializer>(value: &Option<$type>, to: S) -> Result<S::Ok, S::Error> {
                value.map(Stored).serialize(to)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<$type>, D::Error> {
                Ok(Option::<Stored>::deserialize(from)?.map(|stored| stored.0))
            }
        }
    };
}

optional!(optional_overflow, Overflow, "super::Overflow");
optional!(optional_format, StreamFormat, "super::StreamFormat");
optional!(optional_autoscale, Autoscale, "super::Autoscale");
optional!(optional_order, GroupOrder, "super::GroupOrder");
