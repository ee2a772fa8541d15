//! A user of all of the toolkit, through one connection.

mod caches;
mod common;
mod dataset;
mod requests;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc_toolkit::Toolkit;
use tokio_util::sync::CancellationToken;

use self::caches::Caches;
use self::common::retry_transient;
use self::dataset::Dataset;
use super::context::ClientContext;
use crate::limits::{LONG_TIMEOUT_MS, REDIS_PRIMARIES, SHORT_TIMEOUT_MS};

pub(super) async fn run(ctx: &ClientContext, peer_id: u32) -> Result<()> {
    // One peer gives up within most faults, so that writes end in doubt.
    let timeout = Duration::from_millis(if peer_id == 1 { SHORT_TIMEOUT_MS } else { LONG_TIMEOUT_MS });
    let (mut builder, urls) = (Toolkit::builder("chaos").timeout(timeout), std::env::var("RSC_REDIS")?);
    if let Some(count) = ctx.config.min_replicas {
        builder = builder.min_replicas(count);
    }
    let toolkit = retry_transient(async || builder.clone().connect(&urls).await).await?;

    // A peer's last events come after its last write to a cache. So once the datasets are at rest, the caches are too.
    let rest = CancellationToken::new();
    let caching = async {
        let caches = Caches::open(ctx, &toolkit).await?;
        caches.work().await?;
        rest.cancel();
        Ok(caches)
    };
    let sharing = async |number| Dataset::open(ctx, &toolkit, number).await?.work(peer_id, &rest).await;
    let sharing = try_join_all((0..REDIS_PRIMARIES).map(sharing));
    let (caches, ..) = tokio::try_join!(caching, sharing, requests::run(ctx, &toolkit))?;
    caches.compare_at_rest().await
}
