//! The calls that manage the event store's categories. The crate `rsc-event-store` reads and writes them.

use rsc_protocol::StreamName;
use rsc_protocol::http::{Categories, Category, Change, Create, Stream};

use super::handle::Admin;
use crate::error::Result;
use crate::transport::request::Request;

fn request(name: &str) -> Result<Request> {
    Ok(Request::new(&["categories", name.parse::<StreamName>()?.as_str()]))
}

impl Admin {
    /// Creates a category, and with the options in `feed` the stream of the same name that its commits are
    /// relayed to. Events that an earlier category of this name left in Redis become this one's.
    ///
    /// Where Redis has replicas and no append-only file, it is refused unless `feed.allow_no_aof` is set.
    pub async fn create_category(&self, name: &str, feed: Create) -> Result<Category> {
        let feed = self.with_layout(feed).await?;
        let created = self.coordinators.call(&request(name)?.post(&feed)).await?;
        self.check_created(name, &feed).await?;
        Ok(created)
    }

    /// Describes a category.
    pub async fn category(&self, name: &str) -> Result<Category> {
        self.coordinators.call(&request(name)?).await
    }

    /// Describes a category after the leader has compared its buckets with what it has seen of them, and has
    /// stopped those that lost commits. From then on the leader knows of every commit made before this call.
    pub async fn audit_category(&self, name: &str) -> Result<Category> {
        self.coordinators.call(&request(name)?.query("audit=true".into())).await
    }

    /// Every category, by name.
    pub async fn categories(&self) -> Result<Vec<Category>> {
        Ok(self.coordinators.call::<Categories>(&Request::new(&["categories"])).await?.categories)
    }

    /// Deletes a category with its feed and projections, and returns the feed as it was. The events stay in
    /// Redis. With live members it needs `change.force`.
    pub async fn delete_category(&self, name: &str, change: Change) -> Result<Stream> {
        self.coordinators.call(&request(name)?.delete(&change)).await
    }
}
