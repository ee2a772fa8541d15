//! The event store's categories. `C` is `/categories/{streamPrefix}`.

use super::stream::Routing;
use crate::names::StreamName;

objects! {
    /// A category of aggregates: the reply to `POST C` and `GET C`.
    pub struct Category {
        /// Its name, which is also that of its feed.
        pub name: StreamName,
        /// The buckets that its aggregates are spread over. This never changes.
        pub buckets: u32,
        /// The stream that its commits are relayed to.
        pub feed: Routing,
        /// The buckets that are missing from Redis or have lost commits. They take no appends.
        #[serde(default)]
        pub lost_buckets: Vec<u32>,
        /// In the reply to a create, what its events will and will not survive on this Redis, in words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub durability: Option<String>,
    }

    /// The query of `GET C`.
    pub struct CategoryQuery {
        /// Whether the leader first compares the buckets with what it has seen of them.
        pub audit: Option<bool>,
    }

    /// The reply to `GET /categories`.
    pub struct Categories {
        /// Every category, by name.
        pub categories: Vec<Category>,
    }
}
