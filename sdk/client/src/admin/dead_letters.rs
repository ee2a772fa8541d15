//! Lists, redrives and purges a group's dead letters.

use rsc_protocol::http::{DeadLetters, LetterId, LetterIds, LettersDone, OpenedLetter, SkipRecord, Skipped};
use rsc_protocol::limits::LETTERS_AT_ONCE;

use super::groups::group_request;
use super::handle::Admin;
use crate::error::Result;

impl Admin {
    /// Makes a record a dead letter, so that the group goes on without it.
    pub async fn skip(&self, stream: &str, group: &str, record: SkipRecord) -> Result<Skipped> {
        self.coordinators.call(&group_request(stream, group, &["skip"])?.post(&record)).await
    }

    /// A page of up to `limit` dead letters. `after` is the `next` of the page before.
    pub async fn dead_letters(
        &self,
        stream: &str,
        group: &str,
        after: Option<LetterId>,
        limit: usize,
    ) -> Result<DeadLetters> {
        let after = after.map(|after| format!("&after={after}")).unwrap_or_default();
        self.coordinators
            .call(&group_request(stream, group, &["dead-letters"])?.query(format!("limit={limit}{after}")))
            .await
    }

    /// One dead letter with its record.
    pub async fn dead_letter(&self, stream: &str, group: &str, id: LetterId) -> Result<OpenedLetter> {
        self.coordinators.call(&group_request(stream, group, &["dead-letters", &id.to_string()])?).await
    }

    /// Sends dead letters to their group again, in this order, behind the records that exist now. If this
    /// fails or is dropped, none is lost, and one may be sent twice.
    ///
    /// A letter that cannot be sent stays, and the others go on. Look at `failed` in the result for those.
    pub async fn redrive(&self, stream: &str, group: &str, ids: &[LetterId]) -> Result<LettersDone> {
        self.in_chunks(stream, group, "redrive", ids).await
    }

    /// Deletes dead letters for good. Those in a shard that Redis cannot serve stay, and are listed in `failed`.
    pub async fn purge(&self, stream: &str, group: &str, ids: &[LetterId]) -> Result<LettersDone> {
        self.in_chunks(stream, group, "purge", ids).await
    }

    async fn in_chunks(
        &self,
        stream: &str,
        group: &str,
        action: &str,
        ids: &[LetterId],
    ) -> Result<LettersDone> {
        let mut total = LettersDone::default();
        for chunk in ids.chunks(LETTERS_AT_ONCE) {
            let mut body = LetterIds { ids: chunk.to_vec(), list_failures: true };
            // Each call takes at least one letter.
            while !body.ids.is_empty() {
                let request = group_request(stream, group, &["dead-letters", action])?.post(&body);
                let LettersDone { done, missing, remaining, failed } =
                    self.coordinators.call(&request).await?;
                total.failed.extend(failed);
                (total.done, total.missing, body.ids) =
                    (total.done + done, total.missing + missing, remaining);
            }
        }
        Ok(total)
    }
}
