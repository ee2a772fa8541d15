//! The event store's categories.
//!
//! A category lives exactly as long as its feed, the stream of the same name. Clients see it only once Redis
//! has every bucket, so to them a missing bucket is always a loss.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{Incarnation, StreamName, http, limits};
use serde::{Deserialize, Serialize};

use super::{State, StreamSummary};
use crate::changes::Tx;
use crate::command::Did;
use crate::rejection::check_range;
use crate::{Finding, NewStream, Rejection};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Category {
    feed: Incarnation,
    buckets: u32,
    /// Whether Redis was given every bucket.
    ready: bool,
    /// The mark of the last commit that a leader saw in each bucket that has one.
    #[serde(default)]
    heads: BTreeMap<u32, String>,
    /// The buckets that are missing from Redis, or have lost commits.
    #[serde(default)]
    lost: BTreeSet<u32>,
}

impl Category {
    fn new(feed: Incarnation, buckets: u32, ready: bool) -> Self {
        Self { feed, buckets, ready, heads: BTreeMap::new(), lost: BTreeSet::new() }
    }
}

impl State {
    fn recorded(&self, name: &StreamName) -> Option<&Category> {
        self.categories.get(name)
    }

    fn record(&mut self, name: &StreamName, category: Category) {
        self.categories.insert(name.clone(), category);
    }

    pub(super) fn forget_category(&mut self, name: &StreamName) {
        self.categories.remove(name);
    }

    /// Refuses a feed, for what only an ordinary stream allows.
    pub fn check_not_feed(&self, name: &StreamName) -> Result<(), Rejection> {
        self.recorded(name).map_or(Ok(()), |_| Err(Rejection::IsFeed(name.clone())))
    }

    /// `GET C`.
    pub fn category(&self, name: &StreamName) -> Result<http::Category, Rejection> {
        self.category_if(name, true).ok_or_else(|| Rejection::UnknownCategory(name.clone()))
    }

    /// The category, if its feed exists and its buckets have yet to be confirmed.
    pub fn unfinished_category(&self, name: &StreamName) -> Option<http::Category> {
        self.category_if(name, false)
    }

    fn category_if(&self, name: &StreamName, ready: bool) -> Option<http::Category> {
        let category = self.recorded(name).filter(|it| it.ready == ready)?;
        Some(http::Category {
            name: name.clone(),
            buckets: category.buckets,
            feed: self.routing(name, None).ok()?,
            lost_buckets: category.lost.iter().copied().collect(),
            durability: None,
        })
    }

    /// The marks of the last commits that a leader has seen in a category, by bucket.
    pub fn bucket_heads(&self, name: &StreamName) -> BTreeMap<u32, String> {
        self.recorded(name).map(|it| it.heads.clone()).unwrap_or_default()
    }

    /// Each category, and how many of its buckets are lost.
    pub fn lost_buckets(&self) -> impl Iterator<Item = (&StreamName, usize)> {
        self.categories.iter().map(|(name, category)| (name, category.lost.len()))
    }

    /// `GET /categories`.
    pub fn categories(&self) -> http::Categories {
        let names = self.categories.keys();
        http::Categories { categories: names.filter_map(|name| self.category(name).ok()).collect() }
    }

    /// A create that was cut short is taken up again by the next.
    pub(super) fn create_category(
        &mut self,
        feed: &NewStream,
        buckets: u32,
        tx: &mut Tx,
    ) -> Result<Did, Rejection> {
        check_range("buckets", buckets.into(), 1, limits::BUCKETS.into())?;
        let name = tx.changes.stream.clone();
        match self.recorded(&name) {
            Some(Category { ready: true, .. }) => return Err(Rejection::CategoryExists(name)),
            None if self.streams.contains_key(&name) => return Err(Rejection::StreamExists(name)),
            _ => {}
        }
        let stream = StreamSummary::of(self.ensure_stream(feed, tx)?);
        if self.recorded(&name).is_none() {
            self.record(&name, Category::new(stream.incarnation, buckets, false));
        }
        Ok(Did::CreateStream { stream, rival: false })
    }

    pub(super) fn confirm_category(&mut self, feed: Incarnation, tx: &mut Tx) -> Result<Did, Rejection> {
        let name = tx.changes.stream.clone();
        let category = self.recorded(&name).filter(|it| it.feed == feed && self.live(&name).is_ok());
        let category = category.cloned().ok_or_else(|| Rejection::UnknownCategory(name.clone()))?;
        tx.changes.routing = !category.ready;
        self.record(&name, Category { ready: true, ..category });
        Ok(Did::Nothing)
    }

    /// The first lost bucket of a category that was whole counts as a loss of data.
    pub(super) fn audit_category(
        &mut self,
        feed: Incarnation,
        heads: BTreeMap<u32, String>,
        lost: BTreeSet<u32>,
        tx: &mut Tx,
    ) -> Did {
        let name = tx.changes.stream.clone();
        let Some(category) = self.categories.get_mut(&name).filter(|it| it.feed == feed) else {
            return Did::Nothing;
        };
        category.heads.extend(heads);
        let was_whole = std::mem::replace(&mut category.lost, lost).is_empty();
        if let Some(bucket) = category.lost.first().filter(|_| was_whole) {
            let cause = format!("category `{name}` lost events, first seen in bucket {bucket}");
            self.learn(feed, Finding::Loss { number: self.loss_count() + 1, cause }, tx);
        }
        Did::Nothing
    }

    pub(super) fn delete_category(&mut self, force: bool, tx: &mut Tx) -> Result<Did, Rejection> {
        match self.recorded(&tx.changes.stream) {
            Some(_) => self.delete_stream(force, tx),
            None => Err(Rejection::UnknownCategory(tx.changes.stream.clone())),
        }
    }

    /// Drops the categories whose feeds a restore has dropped or replaced.
    pub(super) fn prune_categories(&mut self) {
        let feed = |name: &StreamName| self.streams.get(name).map(|stream| stream.incarnation);
        self.categories.retain(|name, category| feed(name) == Some(category.feed));
    }

    /// Tells a restored state that Redis has `buckets` buckets which name `feed`, and says whether that makes a
    /// category that the backup lacks.
    pub fn restore_category(&mut self, name: &StreamName, feed: Incarnation, buckets: u32) -> bool {
        let is_new = self.category(name).is_err() && self.live(name).is_ok_and(|it| it.incarnation == feed);
        if is_new {
            self.record(name, Category::new(feed, buckets, true));
        }
        is_new
    }
}
