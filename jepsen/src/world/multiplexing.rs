//! Makes sure that the clients multiplex their requests. The SDK falls back on ordinary ones without a word, and a run
//! would then prove nothing about the connections that users get.

use anyhow::{Result, ensure};
use rsc_testkit::retry;

use super::World;
use crate::limits::ADMIN_TIMEOUT;

const GAUGE: &str = "redis_stream_coord_api_multiplexed_requests ";

impl World {
    /// Waits until a node holds a multiplexed request, unless the nodes are of a release that has none.
    pub(crate) async fn ensure_multiplexed(&self) -> Result<()> {
        if self.history()?.index.groups.is_empty() {
            return Ok(());
        }
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(ADMIN_TIMEOUT).build()?;
        retry("a client to multiplex its requests", || async {
            let mut open = Vec::new();
            for node in self.coordinators.nodes() {
                let scrape = http.get(format!("{}/actuator/prometheus", node.direct_url()));
                let scrape =
                    scrape.bearer_auth(self.coordinators.token()).send().await?.error_for_status()?;
                let text = scrape.text().await?;
                open.extend(text.lines().find_map(|line| line.strip_prefix(GAUGE)?.parse::<u64>().ok()));
            }
            ensure!(open.is_empty() || open.iter().any(|&open| open > 0), "no node holds such a request");
            Ok(())
        })
        .await
    }
}
