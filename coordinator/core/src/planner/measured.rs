//! What was measured of a slice's handlers.

use rsc_protocol::ShardIndex;

/// What a slice's handlers did in a second, on average. Times are shares of its parallelism, where 1 is all of it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rates {
    pub(crate) records: f64,
    pub(crate) busy: f64,
    /// What `busy` would be if every call were as quick as the quickest around it.
    pub(crate) quickest: f64,
    /// The calls that these figures rest on.
    pub(crate) calls: u64,
    pub(crate) has_batches: bool,
}

/// One slice, as it was measured.
#[derive(Debug, Clone, Copy)]
pub(super) struct Measured {
    pub(super) shard: ShardIndex,
    pub(super) owner: usize,
    pub(super) rates: Rates,
    /// Its seconds for a record before it was last moved for its load.
    pub(super) earlier_pace: Option<f64>,
}
