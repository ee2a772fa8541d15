//! Reads a category's buckets and changes nothing, for tools that must not start a relay.

use futures_util::future::try_join_all;
use rsc::api;
use rsc_redis::{ConnectionKind, Redis, cmd};
use rsc_shard::bucket_key;

use crate::error::Result;
use crate::layout::CommitId;

/// The state of a category in Redis.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// Commits in all buckets.
    pub commits: u64,
    /// The buckets that Redis has lost.
    pub missing: Vec<u32>,
    /// The buckets that have stopped because Redis lost some of their commits.
    pub forked: Vec<u32>,
}

/// Reads every bucket of `category`. For `rscctl`, which has the router at hand.
pub async fn inspect(redis: &Redis, category: &api::Category) -> Result<Inspection> {
    let read_bucket = |bucket| async move {
        let key = bucket_key(&category.name, bucket);
        let mut read = cmd("HMGET");
        read.arg(&key).arg("layout").arg("forked").arg("head");
        redis
            .command(ConnectionKind::Read, &key, &read)
            .await?
            .decode::<(Option<String>, Option<String>, CommitId)>()
    };
    let mut found = Inspection::default();
    for (bucket, (layout, forked, head)) in
        (0..).zip(try_join_all((0..category.buckets).map(read_bucket)).await?)
    {
        found.commits += head.number;
        found.missing.extend(layout.is_none().then_some(bucket));
        found.forked.extend(forked.map(|_| bucket));
    }
    Ok(found)
}
