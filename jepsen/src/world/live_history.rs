//! The history of the current run, indexed as it grows.

use std::path::Path;

use anyhow::Result;

use crate::check::index::Index;
use crate::history::{Event, Tail};

/// The history so far.
pub(crate) struct LiveHistory {
    pub(super) tail: Tail,
    pub(crate) events: Vec<Event>,
    pub(crate) index: Index,
}

impl LiveHistory {
    pub(crate) fn follow(journal: &Path) -> Result<Self> {
        Ok(Self { tail: Tail::open(journal)?, events: Vec::new(), index: Index::default() })
    }
}
