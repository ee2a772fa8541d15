//! Redis's clock. A record's id holds the time of its server, so its age must be taken from that clock too.

use tokio::time::Instant;

use crate::deployment::Redis;
use crate::error::Error;
use crate::limits::CLOCK_MAX_AGE;
use crate::node::ConnectionKind;
use crate::script::ScriptCall;
use crate::sync::lock;

impl Redis {
    /// The time of the primary that `read` goes to, in milliseconds since 1970. `read` must return just that.
    pub async fn time(&self, read: &ScriptCall<'_>) -> Result<u64, Error> {
        let primary = self.primary_now(read.slot).await?;
        let known = lock(&self.0.clocks).get(&primary).copied();
        if let Some((at, ms)) = known.filter(|(at, _)| at.elapsed() < CLOCK_MAX_AGE) {
            return Ok(ms + at.elapsed().as_millis() as u64);
        }
        let ms = self.run(ConnectionKind::Control, read).await?.decode()?;
        let mut clocks = lock(&self.0.clocks);
        clocks.retain(|_, (at, _)| at.elapsed() < CLOCK_MAX_AGE);
        clocks.insert(primary, (Instant::now(), ms));
        Ok(ms)
    }
}
