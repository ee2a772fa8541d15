//! How long a cache keeps a value.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::limits::CACHE_TTL;

/// How long a cache keeps a value, by Redis's clock. A `Duration` converts to a fixed one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expiry {
    idle: Option<Duration>,
    max_age: Duration,
}

impl Expiry {
    /// So long after it was written.
    pub const fn fixed(ttl: Duration) -> Self {
        Self { idle: None, max_age: ttl }
    }

    /// Until it has gone unread for `idle`, and at most `max_age` after it was written.
    pub const fn sliding(idle: Duration, max_age: Duration) -> Self {
        Self { idle: Some(idle), max_age }
    }

    pub(super) fn check(self) -> Result<Self> {
        let (least, most) = CACHE_TTL;
        if let Some(ttl) =
            self.idle.into_iter().chain([self.max_age]).find(|ttl| !(least..=most).contains(ttl))
        {
            return Err(Error::Config(format!("the TTL is {ttl:?}; it must be from 1 ms to 10 years")));
        }
        match self.idle {
            Some(idle) if idle > self.max_age => Err(Error::Config(format!(
                "the idle time of {idle:?} is above the maximum age of {:?}; the idle time comes first",
                self.max_age
            ))),
            _ => Ok(self),
        }
    }

    /// As scripts take it: the idle time or 0, and the maximum age, in milliseconds.
    pub(super) fn millis(self) -> (u64, u64) {
        (self.idle.unwrap_or_default().as_millis() as u64, self.max_age.as_millis() as u64)
    }
}

impl From<Duration> for Expiry {
    fn from(ttl: Duration) -> Self {
        Self::fixed(ttl)
    }
}
