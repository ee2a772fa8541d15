//! Caches: values that expire, and that one process at a time loads when they are missing.

mod expiry;
mod indexed;
mod loads;
mod near;
mod partition;
mod peek;
mod plain;

pub use expiry::Expiry;
pub use indexed::{IndexedCache, IndexedCacheBuilder};
pub use peek::CacheEntry;
pub use plain::{Cache, CacheBuilder};
