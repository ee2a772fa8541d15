//! A decision of the autoscaler, as a command carries it and a stream keeps it.

use jiff::Timestamp;
use rsc_protocol::ShardIndex;
use rsc_protocol::http::{AutoscaleDecision, AutoscaleVerdict, HotKey};
use serde::{Deserialize, Serialize};

use crate::stored::remote;

/// A decision of the autoscaler: the stored form of [`AutoscaleDecision`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "documented there")]
pub struct Decision {
    #[serde(with = "remote::AutoscaleVerdict")]
    pub verdict: AutoscaleVerdict,
    pub from: u32,
    pub to: u32,
    pub rate: u64,
    pub target_rate: u64,
    /// The key, its shard and its rate.
    pub hot_key: Option<(Option<String>, ShardIndex, u64)>,
    pub message: String,
    /// If it is a growth: it came soon after the stream's last change.
    pub is_early: bool,
}

impl Decision {
    pub(crate) fn view(&self, at_ms: Option<i64>) -> AutoscaleDecision {
        let hot_key =
            |(key, shard_index, records_per_second)| HotKey { key, shard_index, records_per_second };
        AutoscaleDecision {
            decided_at: at_ms.map(|ms| Timestamp::from_millisecond(ms).unwrap_or_default()),
            verdict: self.verdict,
            from_shard_count: self.from,
            to_shard_count: self.to,
            records_per_second: self.rate,
            target_rate: self.target_rate,
            hot_key: self.hot_key.clone().map(hot_key),
            message: self.message.clone(),
        }
    }
}
