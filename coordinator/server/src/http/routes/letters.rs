//! A group's dead letters.

use rsc_protocol::http::{DeadLetters, LetterId, LetterIds, LettersDone, OpenedLetter, SkipRecord, Skipped};
use rsc_protocol::limits::LETTERS_AT_ONCE;
use serde::Deserialize;

use super::describe::UnknownGroup;
use crate::error::{Error, Result};
use crate::http::auth::{Reader, Writer};
use crate::http::reply::Reply;
use crate::http::request::{ApiRequest, page_limit};
use crate::{limits, service};

/// Give up on a record
///
/// It becomes a dead letter, and the group goes on. A handler that is working on it is cancelled. Of a held key,
/// only the first record can be given up this way.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/skip",
    operation_id = "skipRecord", tag = "dead letters",
    request_body = SkipRecord,
    responses(
        (status = 200, body = Skipped, description = "The record holds the group up no longer"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn skip(Writer(req): Writer) -> Result<Reply> {
    let ((stream, group), body): (_, SkipRecord) = (req.group()?, req.json()?);
    req.at_leader(async |cx| Reply::ok(&service::letters::skip(&cx, (&stream, &group), &body).await?)).await
}

#[derive(Deserialize)]
struct Page {
    after: Option<LetterId>,
    limit: Option<usize>,
}

/// List a group's dead letters
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters",
    operation_id = "listDeadLetters", tag = "dead letters",
    params(
        ("after" = Option<String>, Query, description = "The `next` of the page before"),
        ("limit" = Option<usize>, Query, description = "The most to list: 100 unless set, and at most 1,000"),
    ),
    responses((status = 200, body = DeadLetters, description = "One page"), UnknownGroup),
)]
pub(super) async fn list(Reader(req): Reader) -> Result<Reply> {
    let Page { after, limit } = req.query()?;
    let limit = page_limit(limit.unwrap_or(limits::LETTERS_LISTED), LETTERS_AT_ONCE)?;
    let (stream, group) = req.group()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&service::letters::list(&cx, (&stream, &group), after, limit).await?)
    })
    .await
}

/// Get a dead letter with its record
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/{letterId}",
    operation_id = "getDeadLetter", tag = "dead letters",
    responses(
        (status = 200, body = OpenedLetter, description = "The letter"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
    ),
)]
pub(super) async fn open(Reader(req): Reader) -> Result<Reply> {
    let id: LetterId = req.param("letterId")?.parse().map_err(Error::invalid)?;
    let (stream, group) = req.group()?;
    req.at_leader_using(limits::RECORD_WORK_BYTES, async |cx| {
        Reply::ok(&service::letters::open(&cx, (&stream, &group), id).await?)
    })
    .await
}

/// Send dead letters to their group again
///
/// Each joins its key's held records, which only this group gets, and only then is removed. For members that do not
/// know held keys it is appended to the stream, marked for this group. That is refused if another group's members read
/// with `XREADGROUP`, as they do not know the mark. A letter that cannot be sent stays, and the others go on.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/redrive",
    operation_id = "redriveDeadLetters", tag = "dead letters",
    request_body = LetterIds,
    responses((status = 200, body = LettersDone, description = "How far it got"), UnknownGroup),
)]
pub(super) async fn redrive(Writer(req): Writer) -> Result<Reply> {
    remove(&req, true).await
}

/// Delete dead letters for good
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/dead-letters/purge",
    operation_id = "purgeDeadLetters", tag = "dead letters",
    request_body = LetterIds,
    responses((status = 200, body = LettersDone, description = "How far it got"), UnknownGroup),
)]
pub(super) async fn purge(Writer(req): Writer) -> Result<Reply> {
    remove(&req, false).await
}

async fn remove(req: &ApiRequest, redrive: bool) -> Result<Reply> {
    let body: LetterIds = req.json()?;
    let count = body.ids.len();
    if count > LETTERS_AT_ONCE {
        return Err(Error::invalid(format!("ids has {count} items; the limit is {LETTERS_AT_ONCE}")));
    }
    let bytes = if redrive { limits::RECORD_WORK_BYTES } else { limits::INSPECTION_WORK_BYTES };
    let (stream, group) = req.group()?;
    req.at_leader_using(bytes, async |cx| {
        Reply::ok(&service::redrive::remove(&cx, (&stream, &group), &body, redrive).await?)
    })
    .await
}
