//! The event store's categories.
//!
//! A category lives exactly as long as its feed, the stream of the same name. Clients see it only once Redis
//! has every bucket, so a bucket that a client finds missing is always a loss.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{Incarnation, StreamName, http};

use super::{Category, State};
use crate::changes::Tx;
use crate::command::NewStream;
use crate::limits;
use crate::outcome::{Effect, StreamSummary};
use crate::rejection::{Rejection, check_range};

impl Category {
    fn new(feed: Incarnation, buckets: u32, ready: bool) -> Self {
        Self { feed, buckets, ready, heads: BTreeMap::new(), lost: BTreeSet::new() }
    }
}

impl State {
    /// Refuses a category's feed, for operations that only an ordinary stream allows.
    pub fn check_not_feed(&self, name: &StreamName) -> Result<(), Rejection> {
        self.categories.get(name).map_or(Ok(()), |_| Err(Rejection::IsFeed(name.clone())))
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
        let category = self.categories.get(name).filter(|it| it.ready == ready)?;
        Some(http::Category {
            name: name.clone(),
            buckets: category.buckets,
            feed: self.routing(name, None).ok()?,
            lost_buckets: category.lost.iter().copied().collect(),
            durability: None,
        })
    }

    /// What identifies the newest commit that a leader has seen in each bucket of a category.
    pub fn bucket_heads(&self, name: &StreamName) -> BTreeMap<u32, String> {
        self.categories.get(name).map(|it| it.heads.clone()).unwrap_or_default()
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

    /// A create that was interrupted is resumed by the next.
    pub(super) fn create_category(
        &mut self,
        feed: &NewStream,
        buckets: u32,
        tx: &mut Tx,
    ) -> Result<Effect, Rejection> {
        check_range("buckets", buckets.into(), 1, limits::BUCKETS.into())?;
        let name = tx.changes.stream.clone();
        match self.categories.get(&name) {
            Some(Category { ready: true, .. }) => return Err(Rejection::CategoryExists(name)),
            None if self.streams.contains_key(&name) => return Err(Rejection::StreamExists(name)),
            _ => {}
        }
        let stream = StreamSummary::of(self.ensure_stream(feed, tx)?);
        self.categories.entry(name).or_insert_with(|| Category::new(stream.incarnation, buckets, false));
        Ok(Effect::CreateStream { stream, concurrent: false })
    }

    pub(super) fn confirm_category(&mut self, feed: Incarnation, tx: &mut Tx) -> Result<Effect, Rejection> {
        let name = tx.changes.stream.clone();
        let category =
            self.categories.get(&name).filter(|it| it.feed == feed && self.ready_stream(&name).is_ok());
        let category = category.cloned().ok_or_else(|| Rejection::UnknownCategory(name.clone()))?;
        tx.changes.routing = !category.ready;
        self.categories.insert(name, Category { ready: true, ..category });
        Ok(Effect::Nothing)
    }

    /// The first lost bucket of a category that was whole counts as a loss of data.
    pub(super) fn audit_category(
        &mut self,
        feed: Incarnation,
        heads: BTreeMap<u32, String>,
        lost: BTreeSet<u32>,
        tx: &mut Tx,
    ) -> Effect {
        let name = tx.changes.stream.clone();
        let Some(category) = self.categories.get_mut(&name).filter(|it| it.feed == feed) else {
            return Effect::Nothing;
        };
        category.heads.extend(heads);
        let was_whole = std::mem::replace(&mut category.lost, lost).is_empty();
        if let Some(bucket) = category.lost.first().filter(|_| was_whole) {
            let cause = format!("category `{name}` lost events, first seen in bucket {bucket}");
            self.record_loss(self.loss_count() + 1, cause, tx);
        }
        Effect::Nothing
    }

    pub(super) fn delete_category(&mut self, force: bool, tx: &mut Tx) -> Result<Effect, Rejection> {
        match self.categories.get(&tx.changes.stream) {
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
        let is_new =
            self.category(name).is_err() && self.ready_stream(name).is_ok_and(|it| it.incarnation == feed);
        if is_new {
            self.categories.insert(name.clone(), Category::new(feed, buckets, true));
        }
        is_new
    }
}
