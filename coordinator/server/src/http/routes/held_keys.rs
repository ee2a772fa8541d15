//! The keys that a group has set aside while they fail or wait.

use rsc_protocol::KeyHash;
use rsc_protocol::http::{HeldKeyDone, HeldKeyRequest, HeldKeys};
use rsc_protocol::limits::HELD_KEYS_AT_ONCE;
use serde::Deserialize;

use super::describe::{RedisUnavailable, UnknownGroup};
use crate::error::Result;
use crate::http::auth::{Reader, Writer};
use crate::http::reply::Reply;
use crate::http::request::{ApiRequest, page_limit};
use crate::service::held_keys::{Cursor, Intervention};
use crate::{limits, service};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    after: Option<Cursor>,
    limit: Option<usize>,
    key_hash: Option<KeyHash>,
}

/// List a group's held keys
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/groups/{consumerGroup}/held-keys",
    operation_id = "listHeldKeys", tag = "held keys",
    params(
        ("after" = Option<String>, Query, description = "The `next` of the page before"),
        ("limit" = Option<usize>, Query, description = "The most to list: 100 unless set, and at most 1,000"),
        ("keyHash" = Option<KeyHash>, Query, description = "Only the key with this hash"),
    ),
    responses((status = 200, body = HeldKeys, description = "One page"), UnknownGroup, RedisUnavailable),
)]
pub(super) async fn list(Reader(req): Reader) -> Result<Reply> {
    let Page { after, limit, key_hash } = req.query()?;
    let limit = page_limit(limit.unwrap_or(limits::HELD_KEYS_LISTED), HELD_KEYS_AT_ONCE)?;
    let (stream, group) = req.group()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&match key_hash {
            Some(key) => service::held_keys::list_one(&cx, (&stream, &group), key, after, limit).await?,
            None => service::held_keys::list(&cx, (&stream, &group), after, limit).await?,
        })
    })
    .await
}

/// Try a held key now
///
/// Its first record is delivered again without waiting for its backoff, or for a delay that its handler asked for.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/held-keys/retry",
    operation_id = "retryHeldKey", tag = "held keys",
    request_body = HeldKeyRequest,
    responses(
        (status = 200, body = HeldKeyDone, description = "The attempt is due"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn retry(Writer(req): Writer) -> Result<Reply> {
    intervene(&req, Intervention::retry(&req.json()?)?).await
}

/// Give up on a held key's first record, or on all its records
///
/// They become dead letters. Without `recordId`, a request that is repeated gives up the next record too.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/held-keys/skip",
    operation_id = "skipHeldKey", tag = "held keys",
    request_body = HeldKeyRequest,
    responses(
        (status = 200, body = HeldKeyDone, description = "How far it got"),
        (status = 404, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`, `NOT_FOUND`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn skip(Writer(req): Writer) -> Result<Reply> {
    intervene(&req, Intervention::skip(&req.json()?)?).await
}

async fn intervene(req: &ApiRequest, intervention: Intervention) -> Result<Reply> {
    let (stream, group) = req.group()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&intervention.run(&cx, (&stream, &group)).await?)
    })
    .await
}
