//! The event store's categories. A category has the name of its feed, and so the same access rules.

use axum::http::StatusCode;
use rsc_core::Op;
use rsc_protocol::http::{Categories, Category, CategoryQuery, Change, Create, Stream};

use super::describe::RedisUnavailable;
use crate::error::Result;
use crate::http::auth::{Lister, ReaderOrMember, Writer};
use crate::http::reply::Reply;
use crate::service;

/// List the categories
#[utoipa::path(
    get, path = "/categories", operation_id = "listCategories", tag = "categories",
    responses((status = 200, body = Categories, description = "Every category that the caller may read")),
)]
pub(super) async fn list(Lister(req): Lister) -> Result<Reply> {
    req.read(|state| Ok(service::categories::list(state, &req.caller))).await
}

/// Create a category of the event store
///
/// The body describes its feed, a new stream of the same name. Events that an earlier category of this name left
/// in Redis become this one's. Where Redis has replicas and no append-only file, it needs `allowNoAof`.
#[utoipa::path(
    post, path = "/categories/{streamPrefix}", operation_id = "createCategory", tag = "categories",
    request_body = Option<Create>,
    responses(
        (status = 201, body = Category, description = "Its buckets and its feed exist in Redis"),
        (status = 409, description = "`CATEGORY_ALREADY_EXISTS`, `STREAM_PREFIX_ALREADY_EXISTS`, `UPGRADE_UNFINISHED`"),
        RedisUnavailable,
    ),
)]
pub(super) async fn create(Writer(req): Writer) -> Result<Reply> {
    let (name, body): (_, Create) = (req.stream()?, req.json()?);
    service::categories::validate(&name, &body)?;
    req.at_leader(async |cx| {
        Reply::json(StatusCode::CREATED, &service::categories::create(&cx, &name, &body).await?)
    })
    .await
}

/// Describe a category
#[utoipa::path(
    get, path = "/categories/{streamPrefix}", operation_id = "getCategory", tag = "categories",
    params(
        ("audit" = Option<bool>, Query,
            description = "First compare the buckets with what the leader has seen, and stop those that lost commits"),
    ),
    responses(
        (status = 200, body = Category, description = "The category, and the shards of its feed"),
        (status = 404, description = "`CATEGORY_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(ReaderOrMember(req): ReaderOrMember) -> Result<Reply> {
    let (name, query): (_, CategoryQuery) = (req.stream()?, req.query()?);
    let audit = query.audit == Some(true);
    req.at_leader(async |cx| Reply::ok(&service::categories::get(&cx, &name, audit).await?)).await
}

/// Delete a category, with its feed and its projections
///
/// Its events stay in Redis.
#[utoipa::path(
    delete, path = "/categories/{streamPrefix}", operation_id = "deleteCategory", tag = "categories",
    request_body = Option<Change>,
    responses(
        (status = 200, body = Stream, description = "The feed as it was"),
        (status = 404, description = "`CATEGORY_NOT_FOUND`"),
        (status = 409, description = "`GROUP_HAS_ACTIVE_MEMBERS`, `UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn delete(Writer(req): Writer) -> Result<Reply> {
    req.commit(Op::delete_category(req.stream()?, &req.json()?)?).await
}
