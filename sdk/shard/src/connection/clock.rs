//! Redis's clock. A record's id holds the time of its server, so its age must be taken from that clock too.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::config::Address;
use super::{Lane, Redis, ScriptCall, lock};
use crate::Error;

/// How long a reading serves, moved on by this machine's monotonic clock.
const READING_MAX_AGE: Duration = Duration::from_secs(2);

/// The last reading of each primary's clock, and when it was made.
#[derive(Default)]
pub(super) struct Clocks(Mutex<HashMap<Address, (Instant, u64)>>);

impl Redis {
    /// The time of the primary that `read` goes to, in milliseconds since 1970. `read` must return just that.
    pub(crate) async fn time(&self, read: &ScriptCall<'_>) -> Result<u64, Error> {
        let primary = self.primary_of(read.slot, Instant::now() + self.0.config.dialer.timeout).await?;
        let known = lock(&self.0.clocks.0).get(&primary).copied();
        if let Some((at, ms)) = known.filter(|(at, _)| at.elapsed() < READING_MAX_AGE) {
            return Ok(ms + at.elapsed().as_millis() as u64);
        }
        let ms = self.run(Lane::Control, read).await?.decode()?;
        let mut clocks = lock(&self.0.clocks.0);
        clocks.retain(|_, (at, _)| at.elapsed() < READING_MAX_AGE);
        clocks.insert(primary, (Instant::now(), ms));
        Ok(ms)
    }
}
