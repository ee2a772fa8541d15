//! Caches: values that expire, and that one process at a time loads when they are missing.

mod expiry;
mod indexed;
mod lease;
pub(crate) mod limits;
mod near;
mod part;
mod peek;
mod plain;

pub use expiry::Expiry;
pub use indexed::{IndexedCache, IndexedCacheBuilder};
pub use peek::CacheEntry;
pub use plain::{Cache, CacheBuilder};
use rsc_redis::Script;

/// A script of these pieces, after what all the caches' scripts share.
fn script(pieces: &[&str]) -> Script {
    let bounds = limits::SCRIPT_BOUNDS.iter().map(|(name, value)| format!("local {name} = {value}\n"));
    let shared = [bounds.collect(), include_str!("lua/lifetime.lua").to_owned(), pieces.concat()];
    crate::log::writer_script(&shared.concat())
}
