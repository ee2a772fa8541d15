//! Looks for other programs' Redis groups on streams that may hold packed batches.
//!
//! Such a group never asks the coordinator, so it cannot be refused, and it gets batches in place of records.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::StreamName;
use rsc_protocol::http::Stream;
use rsc_protocol::shard::Inspected;
use tokio::time::sleep;

use super::leadership::Leadership;
use crate::limits;
use crate::sync::lock;

impl Leadership {
    pub(crate) fn streams_with_foreign_readers(&self) -> BTreeSet<StreamName> {
        lock(&self.foreign_readers).keys().cloned().collect()
    }

    pub(super) async fn keep_finding_foreign_readers(&self) -> ! {
        loop {
            let mut streams = self.state.read_stale(|state| Ok(state.streams().streams)).unwrap_or_default();
            streams.retain(|stream| stream.may_hold_batches);
            let mut found = BTreeMap::new();
            for stream in streams {
                if let Some(group) = self.foreign_group(&stream).await {
                    let group = String::from_iter(group.chars().take(rsc_protocol::limits::NAME_BYTES));
                    let warning = format!(
                        "another program's Redis group {group:?} gets packed batches in place of records; move its \
                         readers to the SDK, and remove it with XGROUP DESTROY"
                    );
                    found.insert(stream.stream_prefix, warning);
                }
                sleep(limits::FOREIGN_READERS_PACE).await;
            }
            *lock(&self.foreign_readers) = found;
            sleep(limits::FOREIGN_READERS_EVERY).await;
        }
    }

    /// It looks only at the first shard, as whoever reads a stream reads all of it.
    async fn foreign_group(&self, stream: &Stream) -> Option<String> {
        let shards = self.state.read_stale(|state| state.shards(&stream.stream_prefix)).ok()?;
        let (_, shard) = shards.first()?;
        let mut names = self.shards.redis_groups(&shard.key).await.ok()?;
        names.retain(|name| stream.consumer_groups.iter().all(|ours| ours.as_str() != name));
        if names.is_empty() {
            return None;
        }
        // One of ours may be just being created or deleted.
        let Inspected::Found(view) = self.shards.inspect(shard).await.ok()? else { return None };
        names.retain(|name| view.groups.iter().all(|ours| ours.name.as_str() != name));
        self.shards.redis_groups(&shard.key).await.ok()?.into_iter().find(|name| names.contains(name))
    }
}
