//! An operator's calls on a group: moving it, stopping it, and its dead letters.

use rsc_protocol::MemberId;
use rsc_protocol::http::{
    DeadLetters, Group, LetterId, LetterIds, LettersDone, OpenedLetter, Seek, SkipRecord, Skipped, Sought,
};
use rsc_protocol::limits::LETTERS_AT_ONCE;
use serde_json::json;

use crate::transport::Request;
use crate::{Admin, Result};

fn request(stream: &str, group: &str, rest: &[&str]) -> Result<Request> {
    Ok(Request::group(&stream.parse()?, &group.parse()?, rest))
}

impl Admin {
    /// Moves a group's position, also while it runs. With `seek.dry_run` it only counts.
    pub async fn seek(&self, stream: &str, group: &str, seek: Seek) -> Result<Sought> {
        self.transport.call(&request(stream, group, &["seek"])?.post(&seek)).await
    }

    /// Revokes all of a group's shards until [`Self::resume`]. Members finish what they have in hand.
    pub async fn pause(&self, stream: &str, group: &str) -> Result<Group> {
        self.transport.call(&request(stream, group, &["pause"])?.post(&json!({}))).await
    }

    /// Lets a paused group read again.
    pub async fn resume(&self, stream: &str, group: &str) -> Result<Group> {
        self.transport.call(&request(stream, group, &["resume"])?.post(&json!({}))).await
    }

    /// Removes and fences a member, without waiting for its lease. One that is alive joins again.
    pub async fn evict(&self, stream: &str, group: &str, member: &str) -> Result<Group> {
        let member: MemberId = member.parse()?;
        self.transport
            .call(&request(stream, group, &["members", member.as_str(), "evict"])?.post(&json!({})))
            .await
    }

    /// Makes a record a dead letter, so that the group goes on without it.
    pub async fn skip(&self, stream: &str, group: &str, record: SkipRecord) -> Result<Skipped> {
        self.transport.call(&request(stream, group, &["skip"])?.post(&record)).await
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
        self.transport
            .call(&request(stream, group, &["dead-letters"])?.query(format!("limit={limit}{after}")))
            .await
    }

    /// One dead letter with its record.
    pub async fn dead_letter(&self, stream: &str, group: &str, id: LetterId) -> Result<OpenedLetter> {
        self.transport.call(&request(stream, group, &["dead-letters", &id.to_string()])?).await
    }

    /// Sends dead letters to their group again, in this order, behind the records that exist now. If this
    /// fails or is dropped, none is lost, and one may be sent twice.
    ///
    /// A letter that cannot be sent stays, and the others go on. Look at `failed` in the result for those.
    pub async fn redrive(&self, stream: &str, group: &str, ids: &[LetterId]) -> Result<LettersDone> {
        self.work_off(stream, group, "redrive", ids).await
    }

    /// Deletes dead letters for good. Those in a shard that Redis cannot serve stay, and are listed in `failed`.
    pub async fn purge(&self, stream: &str, group: &str, ids: &[LetterId]) -> Result<LettersDone> {
        self.work_off(stream, group, "purge", ids).await
    }

    async fn work_off(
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
                let request = request(stream, group, &["dead-letters", action])?.post(&body);
                let LettersDone { done, missing, remaining, failed } = self.transport.call(&request).await?;
                total.failed.extend(failed);
                (total.done, total.missing, body.ids) =
                    (total.done + done, total.missing + missing, remaining);
            }
        }
        Ok(total)
    }
}
