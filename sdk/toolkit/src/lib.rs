//! Events, requests, replicated structures and caches on Redis.
