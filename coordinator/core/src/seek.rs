//! Estimates how many records a seek would replay or skip.

use rsc_protocol::EntryId;
use rsc_protocol::http::SeekEstimate;
use rsc_protocol::shard::{GroupView, ShardView};

use crate::command::SeekTo;

/// How a seek would change one shard's lag, as far as the shard's view tells.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SeekCount {
    /// The view is enough.
    Known(SeekEstimate),
    /// The entries after the first id and up to the second would be replayed.
    Replays(EntryId, EntryId),
    /// Those would be skipped.
    Skips(EntryId, EntryId),
}

impl SeekTo {
    /// What it would do to `group` in `shard`.
    pub fn count(self, shard: &ShardView, group: &GroupView) -> SeekCount {
        let target = self.position().map_or(shard.last, |id| id.min(shard.last));
        let known =
            |replayed, skipped| SeekCount::Known(SeekEstimate { replayed, skipped, uncounted_shards: 0 });
        match group.lag {
            Some(lag) if target == shard.last => known(0, lag),
            Some(lag) if shard.first.is_none_or(|first| target < first) => {
                known(shard.length.saturating_sub(lag), 0)
            }
            _ if target < group.position => SeekCount::Replays(target, group.position),
            _ => SeekCount::Skips(group.position, target),
        }
    }
}
