//! A stream's named producers.

use rsc_protocol::http::{Change, ProducerForgotten, Producers};

use super::describe::{RedisUnavailable, UnknownStream};
use crate::error::Result;
use crate::http::auth::{Reader, Writer};
use crate::http::reply::Reply;
use crate::{limits, service};

/// List a stream's named producers
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/producers", operation_id = "listProducers", tag = "producers",
    responses((status = 200, body = Producers, description = "All of them"), UnknownStream, RedisUnavailable),
)]
pub(super) async fn list(Reader(req): Reader) -> Result<Reply> {
    let stream = req.stream()?;
    req.at_leader_using(limits::INSPECTION_WORK_BYTES, async |cx| {
        Reply::ok(&service::producers::list(&cx, &stream).await?)
    })
    .await
}

/// Forget a named producer
///
/// Its records stay. A run that has the name stops, and the next run under it stores its whole input again.
#[utoipa::path(
    delete, path = "/streams/{streamPrefix}/producers/{producerName}",
    operation_id = "forgetProducer", tag = "producers",
    request_body = Option<Change>,
    responses(
        (status = 200, body = ProducerForgotten, description = "The name is free"),
        UnknownStream,
        RedisUnavailable,
    ),
)]
pub(super) async fn forget(Writer(req): Writer) -> Result<Reply> {
    let (stream, name) = (req.stream()?, req.name("producerName")?);
    req.json::<Change>()?;
    req.at_leader(async |cx| Reply::ok(&service::producers::forget(&cx, &stream, &name).await?)).await
}
