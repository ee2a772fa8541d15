//! Identifies the sender of an event, a request or a change.

use std::fmt;

use uuid::Uuid;

/// Tells one [`Toolkit`](crate::Toolkit), with its clones, from every other. It is random, and new at each start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin(pub(crate) Uuid);

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}
