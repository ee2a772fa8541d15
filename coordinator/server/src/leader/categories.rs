//! Audits the event store's categories, so that a loss is found although no client remembers what was there.
//!
//! The leader keeps the last commit that it has seen in each bucket, and stores it in Raft every few seconds. A
//! bucket that lacks that commit is stopped in Redis, where every client sees it, and recorded as lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use rsc_core::{Op, State};
use rsc_protocol::http::Category;
use rsc_protocol::{Incarnation, StreamName};
use rsc_shard::Audited;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::leadership::{CategoryAudit, Leadership};
use crate::error::Result;
use crate::limits;
use crate::sync::lock;

/// What health says of the categories that have lost events.
pub(super) fn problems(state: &State) -> impl Iterator<Item = (StreamName, String)> {
    state.lost_buckets().filter(|(_, lost)| *lost > 0).map(|(name, lost)| {
        let cause = format!(
            "Redis lost events of category `{name}`, and {lost} of its buckets take no appends; restore Redis, or \
             accept the loss by deleting the category and creating it again"
        );
        (name.clone(), cause)
    })
}

impl Leadership {
    pub(super) async fn keep_auditing_categories(&self) -> ! {
        loop {
            let categories =
                self.state.read_stale(|state| Ok(state.categories().categories)).unwrap_or_default();
            let feeds = BTreeSet::from_iter(categories.iter().map(|it| it.feed.incarnation));
            lock(&self.audits).retain(|feed, seen| feeds.contains(feed) || Arc::strong_count(seen) > 1);
            let pause = limits::CATEGORY_AUDIT_PACE
                .max(limits::CATEGORY_AUDIT_EVERY / categories.len().max(1) as u32);
            if categories.is_empty() {
                sleep(pause).await;
            }
            for category in categories {
                if let Err(error) = self.audit_category(&category.name).await {
                    tracing::debug!(category = %category.name, %error, "an audit was not recorded");
                }
                sleep(pause).await;
            }
        }
    }

    /// Returns once an audit that began after this call has ended. It leaves out buckets that are out of reach.
    pub(crate) async fn audit_category(&self, name: &StreamName) -> Result<()> {
        let asked = Instant::now();
        let (category, heads) =
            self.state.read_stale(|state| Ok((state.category(name)?, state.bucket_heads(name))))?;
        let (feed, lost) = (category.feed.incarnation, category.lost_buckets.iter().copied().collect());
        let new = || Arc::new(CategoryAudit { heads, lost, began: None, stored_at: None }.into());
        let seen = lock(&self.audits).entry(feed).or_insert_with(new).clone();
        let mut seen = seen.lock().await;
        match seen.began {
            Some(began) if began > asked => return Ok(()),
            Some(began) => sleep_until(began + limits::CATEGORY_AUDIT_GAP).await,
            None => {}
        }

        let began = Instant::now();
        let audits = (0..category.buckets).map(|bucket| {
            let head = seen.heads.get(&bucket).map(String::as_str);
            timeout(limits::BUCKET_AUDIT_TIMEOUT, self.audit_bucket(&category, bucket, head))
        });
        let found = join_all(audits).await;
        for (bucket, found) in (0..).zip(found) {
            match found.ok().flatten() {
                Some(Audited::Lost) => _ = seen.lost.insert(bucket),
                Some(Audited::Unchanged) => _ = seen.lost.remove(&bucket),
                Some(Audited::Grown(head)) => {
                    seen.lost.remove(&bucket);
                    seen.heads.insert(bucket, head);
                }
                None => {}
            }
        }
        seen.began = Some(began);
        self.store(name, feed, &mut seen).await
    }

    async fn audit_bucket(&self, category: &Category, bucket: u32, head: Option<&str>) -> Option<Audited> {
        loop {
            match self.shards.audit_bucket(category, bucket, head).await {
                // The client that asks may have found Redis back a moment before this node does.
                Err(error) if error.is_retryable() => sleep(limits::CATEGORY_AUDIT_PACE).await,
                Err(error) => {
                    tracing::debug!(category = %category.name, bucket, %error, "a bucket cannot be audited");
                    return None;
                }
                Ok(found) => return Some(found),
            }
        }
    }

    /// Stores a loss at once, and new commits every few seconds.
    async fn store(&self, name: &StreamName, feed: Incarnation, seen: &mut CategoryAudit) -> Result<()> {
        let (format, stored_heads, stored_lost) = self.state.read_stale(|state| {
            Ok((state.format(), state.bucket_heads(name), state.category(name)?.lost_buckets))
        })?;
        let mut heads = seen.heads.clone();
        heads.retain(|bucket, head| stored_heads.get(bucket) != Some(head));
        let is_due = !heads.is_empty()
            && seen.stored_at.is_none_or(|at| at.elapsed() >= limits::CATEGORY_CHECKPOINT_EVERY);
        let op = Op::AuditCategory { stream: name.clone(), feed, heads, lost: seen.lost.clone() };
        if op.format() <= format && (is_due || !seen.lost.iter().eq(&stored_lost)) {
            self.write(op, None, Instant::now() + limits::REQUEST_TIMEOUT).await??;
            seen.stored_at = Some(Instant::now());
        }
        Ok(())
    }
}
