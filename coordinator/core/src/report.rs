//! What a member reports of its work in each heartbeat.
//!
//! Reports are kept beside the leases, for status pages. They cost no log entry and decide nothing.

use std::collections::BTreeMap;

use rsc_protocol::http::{Capacity, Heartbeat, Progress, StuckRecord};
use rsc_protocol::{EntryId, ShardIndex, key_preview, truncate_text};

use crate::limits;

/// What one heartbeat reported, truncated to a bounded size.
#[derive(Debug, Clone)]
pub(crate) struct Report {
    pub(crate) capacity: Option<Capacity>,
    pub(crate) progress: BTreeMap<ShardIndex, Progress>,
}

impl Report {
    pub(crate) fn of(body: &Heartbeat) -> Self {
        let id = |text: &Option<String>| Some(text.as_ref()?.parse::<EntryId>().ok()?.to_string());
        let (mut progress, mut stuck_records) = (BTreeMap::new(), 0);
        for reported in
            body.shard_progress.iter().flatten().filter(|it| it.shard.shard_index.0 < limits::SHARDS)
        {
            stuck_records += usize::from(reported.stuck.is_some());
            let stuck = reported.stuck.as_ref().filter(|_| stuck_records <= limits::STUCK_RECORDS);
            let kept = Progress {
                stream_key: None,
                last_delivered_id: id(&reported.last_delivered_id),
                last_acked_id: id(&reported.last_acked_id),
                stuck: stuck.map(|stuck| StuckRecord {
                    key: stuck.key.as_ref().map(|key| key_preview(key.as_bytes())),
                    error: stuck.error.as_deref().map(|error| truncate_text(error).into()),
                    ..*stuck
                }),
                ..*reported
            };
            progress.insert(reported.shard.shard_index, kept);
        }
        Self { capacity: body.runtime_consumer_capacity, progress }
    }

    /// Moves out the progress of the shards that the member `holds`, and drops that of others. So a group's
    /// reports grow with its shards, and not with its members times its shards.
    pub(crate) fn take(&mut self, holds: impl Fn(&ShardIndex) -> bool) -> Self {
        let mut progress = std::mem::take(&mut self.progress);
        progress.retain(|shard, _| holds(shard));
        Self { capacity: self.capacity, progress }
    }
}
