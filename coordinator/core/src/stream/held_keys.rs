//! Which shard holds a key for a group.

use std::num::NonZeroU32;
use std::sync::Arc;

use rsc_protocol::shard::{GroupRef, ShardRef};
use rsc_protocol::{Generation, ShardIndex, shard_for_key};

use super::Stream;
use crate::group::Group;

impl Stream {
    pub(crate) fn group_ref(&self, group: &Group, shard: ShardIndex) -> Option<GroupRef> {
        Some(GroupRef {
            shard: self.shard_ref(shard)?,
            group: group.name.clone(),
            incarnation: group.incarnation,
        })
    }

    /// The shard that holds the keys that `generation` routes to `index`.
    ///
    /// After a seek or a restore, that shard may have been deleted. Its keys then have no record in the generation, so
    /// any other shard can hold them.
    fn holder(&self, generation: Generation, index: ShardIndex) -> Option<ShardIndex> {
        let others = (0..self.layout.count_of(generation)).map(ShardIndex);
        [index].into_iter().chain(others).find(|&it| self.layout.existed_in(it, generation))
    }

    /// The shard that holds `key` in `generation`, unless that has none.
    pub(crate) fn holder_of(&self, generation: Generation, key: &[u8]) -> Option<ShardIndex> {
        self.holder(generation, shard_for_key(key, NonZeroU32::new(self.layout.count_of(generation))?))
    }

    /// The [`MoveHeld::targets`](rsc_protocol::shard::MoveHeld::targets) of `generation`.
    pub(crate) fn holders(&self, generation: Generation) -> Arc<[ShardRef]> {
        let holder = |index| self.shard_ref(self.holder(generation, ShardIndex(index))?);
        (0..self.layout.count_of(generation)).map_while(holder).collect()
    }
}
