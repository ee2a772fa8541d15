//! Looks at a cache's entry as a tool would: without knowing its types, and without keeping it alive.

use std::time::Duration;

use serde::Serialize;

use super::indexed::store::{self, Store};
use super::partition::{Partition, partition_of};
use crate::codec::{decode, encode_key};
use crate::error::{Error, Result};
use crate::keys::check_name;
use crate::toolkit::Toolkit;

/// What a cache holds for a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CacheEntry {
    /// The value, or `None` if the cache remembers that there is none.
    pub value: Option<Box<serde_json::value::RawValue>>,
    /// The time left to it, unless it is read.
    pub expires_in: Duration,
}

impl Toolkit {
    /// The entry of a cache for a key, or of an indexed cache for an id. It creates nothing.
    pub async fn peek_cache(
        &self,
        name: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<CacheEntry>> {
        check_name("name", name)?;
        let key = encode_key("key", key)?;
        let found = match Partition::new(self, name, 0).key("").get(false).await {
            Err(Error::WrongKind { found, .. }) if found == store::KIND => {
                Store::new(self, name, "").get(&key, false).await?.map(|stored| (stored.json, stored.left))
            }
            Err(error) => return Err(error),
            Ok(_) => Partition::new(self, name, partition_of(&key))
                .key(key)
                .get(false)
                .await?
                .map(|it| (it.json, it.left)),
        };
        let Some((json, expires_in)) = found else { return Ok(None) };
        let value = (!json.is_empty()).then(|| decode("cached value", &json)).transpose()?;
        Ok(Some(CacheEntry { value, expires_in }))
    }
}
