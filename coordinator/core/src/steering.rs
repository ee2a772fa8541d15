//! The decisions behind an operator's seek and skip.

use rsc_protocol::http::{Seek, SeekEstimate, SeekTarget};
use rsc_protocol::shard::{GroupRef, GroupView, ShardView};
use rsc_protocol::{EntryId, GroupName, ShardIndex, StreamName};

use crate::{Rejection, SeekTo, State};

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
    /// `POST G/seek`.
    pub fn from_body(body: &Seek) -> Result<Self, Rejection> {
        match (body.to, body.time) {
            (SeekTarget::Earliest, None) => Ok(Self::Earliest),
            (SeekTarget::Latest, None) => Ok(Self::Latest),
            (SeekTarget::Time, Some(time)) => Ok(Self::Time(time.as_millisecond().try_into().unwrap_or(0))),
            _ => Err(Rejection::Invalid("give `time` if `to` is TIME, and only then".into())),
        }
    }

    /// The position that it asks for, or none for each shard's last id.
    pub(crate) fn position(self) -> Option<EntryId> {
        match self {
            Self::Latest => None,
            Self::Earliest | Self::Time(0) => Some(EntryId::ZERO),
            Self::Time(ms) => Some(EntryId { ms: ms - 1, seq: u64::MAX }),
        }
    }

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

impl State {
    /// A group's place in each shard that Redis holds, removed ones too.
    pub fn group_refs(
        &self,
        stream: &StreamName,
        group: &GroupName,
    ) -> Result<Vec<(ShardIndex, GroupRef)>, Rejection> {
        let incarnation = self.live(stream)?.group(group)?.incarnation;
        let of = |(index, shard)| (index, GroupRef { shard, group: group.clone(), incarnation });
        Ok(self.shards(stream)?.into_iter().map(of).collect())
    }
}
