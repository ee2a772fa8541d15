//! The requests that ask whether Redis has lost data.

use rsc_protocol::shard::{CheckWrite, Checked, Evidence, Verified, Verify, Watermark};
use rsc_redis::{ConnectionKind, Error};

use crate::reply::{ReplyList, malformed};
use crate::scripts::{self, exact};
use crate::shards::{Shards, on_shard};

impl Shards {
    /// Checks a shard against a watermark. None if it or its guard is missing.
    ///
    /// Where sends wait for replicas, this fails during a failover, which may yet discard what the new watermark
    /// would cover.
    pub async fn verify(&self, verify: &Verify) -> Result<Option<Verified>, Error> {
        let key = &verify.shard.key;
        on_shard(key, async {
            if verify.waits_for_replicas && self.redis.is_replicated(key.slot()).await? {
                self.with_failover_check(key, self.run_verify(verify, true)).await
            } else {
                self.run_verify(verify, false).await
            }
        })
        .await
    }

    async fn run_verify(&self, verify: &Verify, replicated: bool) -> Result<Option<Verified>, Error> {
        let Watermark { added, reports, newest, arrivals } = verify.watermark;
        let mut call = scripts::call(&scripts::VERIFY, &verify.shard.key);
        call.arg(exact(verify.shard.incarnation.0)?).arg(added).arg(reports).arg(newest.to_string());
        call.arg(arrivals).arg(replicated);
        let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
        if items.take::<String>()? == "missing" {
            return Ok(None);
        }
        let watermark = Watermark {
            added: items.take()?,
            reports: items.take()?,
            newest: items.take()?,
            arrivals: items.take()?,
        };
        let (evidence, age_ms) = (items.optional::<String>()?, items.take()?);
        let loss = match evidence.as_deref() {
            None => None,
            Some("watermark") => Some(Evidence::Watermark),
            Some("producer") => Some(Evidence::Producer { age_ms }),
            Some("reader") => Some(Evidence::Reader { age_ms }),
            Some(_) => return Err(malformed("the evidence of a loss")),
        };
        Ok(Some(Verified { watermark, loss, replicated }))
    }

    /// Asks whether the shard still remembers a batch that it stored.
    pub async fn check_write(&self, check: &CheckWrite) -> Result<Checked, Error> {
        on_shard(&check.shard.key, async {
            let mut call = scripts::call(&scripts::CHECK_WRITE, &check.shard.key);
            call.arg(exact(check.shard.incarnation.0)?).arg(format!("producer:{}", check.producer));
            call.arg(exact(check.sequence)?).arg(check.last.to_string());
            match self.redis.run(ConnectionKind::Control, &call).await?.decode::<String>()?.as_str() {
                "intact" => Ok(Checked::Intact),
                "lost" => Ok(Checked::Lost),
                "no-guard" => Ok(Checked::NoGuard),
                _ => Err(malformed("the answer to a check of a write")),
            }
        })
        .await
    }
}
