//! What the coordinator does to the buckets of a category: it makes them, and finds them again after a restore.
//!
//! A bucket is never made again for a category that exists, since an empty one would hand out used versions.

use std::sync::LazyLock;

use futures_util::future::try_join_all;
use rsc_protocol::http::Category;
use rsc_protocol::{Incarnation, StreamName};

use super::Shards;
use crate::connection::{Lane, Script, cmd};
use crate::{Error, ErrorKind};

static PROVISION: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../lua/bucket.lua")));

/// The key of a bucket's own hash. Its other keys begin with the same hash tag, which no shard can have.
pub fn bucket_key(category: &StreamName, bucket: u32) -> String {
    format!("{{{category}/{bucket}}}")
}

impl Shards {
    /// Makes the buckets of a new category. Those of an earlier one of that name keep their events.
    pub async fn provision_buckets(&self, cluster: &str, category: &Category) -> Result<(), Error> {
        let provision = async |bucket| {
            let key = bucket_key(&category.name, bucket);
            let mut call = PROVISION.call(&[&key]);
            call.arg(cluster).arg(category.feed.incarnation.0).arg(category.buckets);
            let made = self.redis.run_confirmed(&call, category.feed.replicas()).await;
            made.map(drop).map_err(|error| error.about(format_args!("`{key}`")))
        };
        try_join_all((1..category.buckets).map(&provision)).await?;
        // Last, so that it stands for all.
        provision(0).await
    }

    /// The feed that the buckets of this name were made for, and their number.
    pub async fn find_buckets(&self, name: &StreamName) -> Result<Option<(Incarnation, u32)>, Error> {
        let key = bucket_key(name, 0);
        let mut read = cmd("HMGET");
        read.arg(&key).arg("feed").arg("buckets");
        let (feed, buckets): (Option<u64>, _) = match self.redis.command(Lane::Read, &key, &read).await {
            // This user cannot have made such a key.
            Err(error) if matches!(error.kind(), ErrorKind::Permission | ErrorKind::WrongType) => {
                (None, None)
            }
            reply => reply?.decode()?,
        };
        Ok(feed.map(Incarnation).zip(buckets))
    }
}
