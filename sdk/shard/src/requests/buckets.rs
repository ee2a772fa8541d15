//! What the coordinator does to the buckets of a category: it creates them, audits them, and finds them again after a
//! restore.
//!
//! A lost bucket is never created again while its category exists, since an empty one would reuse versions.

use std::cmp::Ordering;

use futures_util::future::try_join_all;
use rsc_protocol::http::Category;
use rsc_protocol::{Incarnation, StreamName};
use rsc_redis::{ConnectionKind, Error, ErrorKind, cmd};

use crate::keys::{SEGMENT, bucket_key, segment_key};
use crate::reply::malformed;
use crate::scripts;
use crate::shards::Shards;

/// What an audit finds of a bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Audited {
    /// Its last commit is the one that was seen.
    Unchanged,
    /// It still has that commit. This is the id of its last commit, which the replicas have too.
    Grown(String),
    /// It is missing, or has lost commits and is stopped.
    Lost,
}

impl Shards {
    /// Makes the buckets of a new category. Those of an earlier one of that name keep their events.
    pub async fn provision_buckets(&self, cluster: &str, category: &Category) -> Result<(), Error> {
        let provision = async |bucket| {
            let key = bucket_key(&category.name, bucket);
            let mut call = scripts::CREATE_BUCKET.call(&[&key]);
            call.arg(cluster).arg(category.feed.incarnation.0).arg(category.buckets);
            let made = self.redis.run_confirmed(&call, category.feed.replicas()).await;
            made.map(drop).map_err(|error| error.about(format_args!("`{key}`")))
        };
        try_join_all((1..category.buckets).map(&provision)).await?;
        // Bucket 0 comes last, so that its presence shows that all exist.
        provision(0).await
    }

    /// Checks that a bucket still has `seen`, the commit id that an earlier audit returned. If not, it stops the
    /// bucket for every client.
    pub async fn audit_bucket(
        &self,
        category: &Category,
        bucket: u32,
        seen: Option<&str>,
    ) -> Result<Audited, Error> {
        let key = bucket_key(&category.name, bucket);
        let mut read = cmd("HMGET");
        read.arg(&key).arg("feed").arg("forked").arg("head");
        let (feed, forked, head): (Option<u64>, Option<String>, Option<String>) =
            self.redis.command(ConnectionKind::Read, &key, &read).await?.decode()?;
        match feed.cmp(&Some(category.feed.incarnation.0)) {
            Ordering::Less => return Ok(Audited::Lost),
            Ordering::Greater => return Err(Error::new(ErrorKind::Invalid, "the category was made again")),
            Ordering::Equal if forked.is_none() && head.as_deref() == seen => return Ok(Audited::Unchanged),
            Ordering::Equal => {}
        }

        let parse = |(number, token): (&str, _)| Some((number.parse::<u64>().ok()?, token));
        let commit_id = seen.unwrap_or("0 0000000000000000").split_once(' ').and_then(parse);
        let (number, token) = commit_id.ok_or_else(|| malformed("a bucket's head"))?;
        let before = number.saturating_sub(1);
        let segment = segment_key(&key, before);
        let mut call = if number > 0 {
            scripts::AUDIT_BUCKET.call(&[&key, &segment])
        } else {
            scripts::AUDIT_BUCKET.call(&[&key])
        };
        call.arg(number).arg(token).arg(before % SEGMENT);
        let head: Option<String> =
            self.redis.run_confirmed(&call, category.feed.replicas()).await?.decode()?;
        Ok(head.map_or(Audited::Lost, Audited::Grown))
    }

    /// The feed that the buckets of this name were made for, and their number.
    pub async fn find_buckets(&self, name: &StreamName) -> Result<Option<(Incarnation, u32)>, Error> {
        let key = bucket_key(name, 0);
        let mut read = cmd("HMGET");
        read.arg(&key).arg("feed").arg("buckets");
        let (feed, buckets): (Option<u64>, _) =
            match self.redis.command(ConnectionKind::Read, &key, &read).await {
                // This user cannot have made such a key.
                Err(error) if matches!(error.kind(), ErrorKind::Permission | ErrorKind::WrongType) => {
                    (None, None)
                }
                reply => reply?.decode()?,
            };
        Ok(feed.map(Incarnation).zip(buckets))
    }
}
