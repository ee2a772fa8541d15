//! The event store's categories. `C` is `/categories/{streamPrefix}`.

use super::Routing;
use crate::StreamName;

objects! {
    /// A category of aggregates: the reply to `POST C` and `GET C`.
    pub struct Category {
        /// Its name, which is also that of its feed.
        pub name: StreamName,
        /// The buckets that its aggregates are spread over. This never changes.
        pub buckets: u32,
        /// The stream that its commits are relayed to.
        pub feed: Routing,
    }

    /// The reply to `GET /categories`.
    pub struct Categories {
        /// Every category, by name.
        pub categories: Vec<Category>,
    }
}
