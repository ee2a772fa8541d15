//! The calls that manage the event store's categories. The crate `rsc-event-store` reads and writes them.

use rsc_protocol::StreamName;
use rsc_protocol::http::{Categories, Category, Change, Create, Stream};

use crate::transport::Request;
use crate::{Admin, Result};

fn request(name: &str) -> Result<Request> {
    Ok(Request::new(&["categories", name.parse::<StreamName>()?.as_str()]))
}

impl Admin {
    /// Creates a category, and with the options in `feed` the stream of the same name that its commits are
    /// relayed to. Events that an earlier category of this name left in Redis become this one's.
    pub async fn create_category(&self, name: &str, feed: Create) -> Result<Category> {
        self.transport.call(&request(name)?.post(&self.with_layout(feed).await?)).await
    }

    /// Describes a category.
    pub async fn category(&self, name: &str) -> Result<Category> {
        self.transport.call(&request(name)?).await
    }

    /// Every category, by name.
    pub async fn categories(&self) -> Result<Vec<Category>> {
        Ok(self.transport.call::<Categories>(&Request::new(&["categories"])).await?.categories)
    }

    /// Deletes a category with its feed and projections, and returns the feed as it was. The events stay in
    /// Redis. With live members it needs `change.force`.
    pub async fn delete_category(&self, name: &str, change: Change) -> Result<Stream> {
        self.transport.call(&request(name)?.delete(&change)).await
    }
}
