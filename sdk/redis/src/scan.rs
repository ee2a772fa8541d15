//! Finds keys on every primary, without blocking any of them.

use std::collections::BTreeSet;

use crate::deployment::Redis;
use crate::error::Error;
use crate::limits;

impl Redis {
    /// The keys that match `pattern` and are UTF-8. One whose slot migrates meanwhile can be missed.
    pub async fn scan(&self, pattern: &str) -> Result<BTreeSet<String>, Error> {
        let routes = self.within_timeout(self.refresh(limits::DEBOUNCE)).await?;
        let mut keys = BTreeSet::new();
        for address in &routes.primaries {
            let mut cursor = 0u64;
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(limits::SCAN_KEYS);
                let step = async { self.control(address).await?.query(&scan).await };
                let page: Vec<Vec<u8>>;
                (cursor, page) = self.within_timeout(step).await?;
                keys.extend(page.into_iter().filter_map(|key| String::from_utf8(key).ok()));
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }
}
