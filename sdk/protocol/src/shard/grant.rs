//! What every request of a consumer carries.

use super::refs::ShardRef;
use crate::ids::{Generation, GrantEpoch, Incarnation};
use crate::names::GroupName;
use crate::settings::GroupOrder;
use crate::slice::Slice;

/// A member's right to read one slice for one group, in one generation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// The shard.
    pub shard: ShardRef,
    /// The group.
    pub group: GroupName,
    /// The group's incarnation.
    pub group_incarnation: Incarnation,
    /// The reader stops at this generation's cut.
    pub generation: Generation,
    /// The guard refuses this grant once it has seen a higher epoch for any of its keys.
    pub epoch: GrantEpoch,
    /// The shard's index, and the keys that the reader handles. It passes over the others.
    pub slice: Slice,
    /// Only a grant that is ordered by key may have part of a shard, or set records aside.
    pub order: GroupOrder,
}
