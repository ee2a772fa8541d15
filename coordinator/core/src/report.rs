//! What a member reports of its work in each heartbeat.
//!
//! Reports are kept beside the leases, for status pages and the planner. They cost no log entry.

use rsc_protocol::http::{Capacity, Heartbeat, LEAVE_EPOCH, Progress, StuckRecord};
use rsc_protocol::{EntryId, Slice, Version, key_preview, truncate_text};

use crate::limits;

/// What one heartbeat reported, truncated to a bounded size.
#[derive(Debug, Clone)]
pub(crate) struct Report {
    pub(crate) capacity: Option<Capacity>,
    pub(crate) progress: SliceProgress,
    /// The version that it echoed. It says nothing of a later grant of the same slice.
    pub(crate) seen: Version,
    /// It is the last of a static member that stops.
    pub(crate) is_leaving: bool,
}

/// The progress of some slices, in their order. A map would take 3 KB for each member, most of which have one slice.
#[derive(Debug, Clone, Default)]
pub(crate) struct SliceProgress(Vec<(Slice, Progress)>);

impl SliceProgress {
    pub(crate) fn get(&self, slice: &Slice) -> Option<&Progress> {
        self.0.binary_search_by_key(slice, |(slice, _)| *slice).ok().map(|at| &self.0[at].1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Slice, &Progress)> {
        self.0.iter().map(|(slice, progress)| (slice, progress))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Progress> {
        self.0.iter().map(|(_, progress)| progress)
    }
}

impl Report {
    pub(crate) fn of(body: &Heartbeat) -> Self {
        let id = |text: &Option<String>| Some(text.as_ref()?.parse::<EntryId>().ok()?.to_string());
        let mut progress = Vec::with_capacity(body.shard_progress.as_ref().map_or(0, Vec::len));
        let mut stuck_records = 0;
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
            let slice = Slice { shard: reported.shard.shard_index, keys: reported.keys.unwrap_or_default() };
            progress.push((slice, kept));
        }
        // Of two reports on one slice, the later counts.
        progress.reverse();
        progress.sort_by_key(|(slice, _)| *slice);
        progress.dedup_by_key(|(slice, _)| *slice);
        let progress = SliceProgress(progress);
        let (seen, is_leaving) = (body.metadata_version, body.member_epoch == LEAVE_EPOCH);
        Self { capacity: body.runtime_consumer_capacity, progress, seen, is_leaving }
    }

    /// The sum of its slices' shares of their parallelism, if it reports any.
    pub(crate) fn load_percent(&self) -> Option<u32> {
        let loads = self.progress.values().filter_map(|it| it.load);
        loads.map(|load| u32::from(load.busy_percent)).reduce(|sum, busy| sum + busy)
    }

    /// Moves out the progress of the slices that the member `holds`, and drops that of others. So a group's
    /// reports grow with its slices, and not with its members times its slices.
    pub(crate) fn take(&mut self, holds: impl Fn(&Slice) -> bool) -> Self {
        let mut progress = std::mem::take(&mut self.progress);
        progress.0.retain(|(slice, _)| holds(slice));
        progress.0.shrink_to_fit();
        Self { progress, ..*self }
    }
}
