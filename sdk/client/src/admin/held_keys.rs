//! Lists, retries and gives up the keys that a group holds.

use rsc_protocol::EntryId;
use rsc_protocol::http::{ErrorCode, HeldKeyDone, HeldKeyRequest, HeldKeys};
use url::form_urlencoded::Serializer;

use super::groups::group_request;
use super::handle::Admin;
use crate::error::{Error, Result};

impl Admin {
    /// A page of up to `limit` keys that the group has set aside while they fail or wait. `after` is the `next` of
    /// the page before.
    pub async fn held_keys(
        &self,
        stream: &str,
        group: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<HeldKeys> {
        let query = Serializer::new(String::new())
            .append_pair("limit", &limit.to_string())
            .extend_pairs(after.map(|after| ("after", after)))
            .finish();
        self.coordinators.call(&group_request(stream, group, &["held-keys"])?.query(query)).await
    }

    /// Has a held key's first record tried now, also if its handler asked for a delay.
    pub async fn retry_held_key(
        &self,
        stream: &str,
        group: &str,
        key: &HeldKeyRequest,
    ) -> Result<HeldKeyDone> {
        self.coordinators.call(&group_request(stream, group, &["held-keys", "retry"])?.post(key)).await
    }

    /// Makes a held key's first record a dead letter, or with `key.all` all the records that it has now.
    pub async fn skip_held_key(
        &self,
        stream: &str,
        group: &str,
        key: &HeldKeyRequest,
    ) -> Result<HeldKeyDone> {
        let mut key = key.clone();
        if let Some(hash) = key.hash().filter(|_| !key.all && key.record_id.is_none()) {
            // Name the record, or a retry after a lost answer would give up the next one too.
            let lookup = group_request(stream, group, &["held-keys"])?.query(format!("keyHash={hash}"));
            let held = self.coordinators.call::<HeldKeys>(&lookup).await?.keys;
            let held = held.iter().find(|it| key.shard_index.is_none_or(|shard| shard == it.shard_index));
            key.record_id = Some(held.map_or(EntryId::ZERO, |it| it.record_id));
        }
        let request = || group_request(stream, group, &["held-keys", "skip"]).map(|it| it.post(&key));
        let mut total: HeldKeyDone = self.coordinators.call(&request()?).await?;
        // Records that come meanwhile must not keep this going for ever.
        let at_first = total.skipped + total.remaining;
        while key.all && total.remaining > 0 && total.skipped < at_first {
            let done = match self.coordinators.call::<HeldKeyDone>(&request()?).await {
                // Its owner has handled the rest.
                Err(Error::Refused { code: ErrorCode::NotFound, .. }) => HeldKeyDone::default(),
                done => done?,
            };
            total.skipped += done.skipped;
            (total.letter, total.remaining) = (total.letter.or(done.letter), done.remaining);
        }
        Ok(total)
    }
}
