//! The event store's categories. A category has the name of its feed, and so the same access rules.

use axum::http::StatusCode;
use rsc_core::{Deployment, Op};
use rsc_protocol::StreamName;
use rsc_protocol::http::{Categories, Category, CategoryQuery, Change, Create, ErrorBody, Stream};
use tokio::time::timeout_at;

use super::{changes, durability, view};
use crate::http::auth::{Lister, ReaderOrMember, Writer};
use crate::http::call::Call;
use crate::http::forward::Turn;
use crate::http::reply::{ApiError, Outcome, Reply};

/// List the categories
#[utoipa::path(
    get, path = "/categories",
    operation_id = "listCategories", tag = "categories",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    responses((status = 200, body = Categories, description = "Every category that the caller may read")),
)]
pub(super) async fn list(Lister(call): Lister) -> Outcome {
    view(&call, |state| {
        let mut list = state.categories();
        list.categories.retain(|category| call.may_read(&category.name));
        Ok(list)
    })
    .await
}

/// Create a category of the event store
///
/// The body describes its feed, a new stream of the same name. Events that an earlier category of this name left
/// in Redis become this one's. Where Redis has replicas and no append-only file, it needs `allowNoAof`.
#[utoipa::path(
    post, path = "/categories/{streamPrefix}",
    operation_id = "createCategory", tag = "categories",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Option<Create>,
    responses(
        (status = 201, body = Category, description = "Its buckets and its feed exist in Redis"),
        (status = 409, body = ErrorBody,
            description = "`CATEGORY_ALREADY_EXISTS`, `STREAM_PREFIX_ALREADY_EXISTS`, `UPGRADE_UNFINISHED`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn create(Writer(call): Writer) -> Outcome {
    let (name, body): (_, Create) = (call.stream()?, call.json()?);
    let op = |redis| Op::create_category(name.clone(), &body, redis);
    op(Deployment::default())?;
    call.at_leader(async |turn| {
        let is_new = turn.term.read(turn.deadline, |state| Ok(state.stream(&name).is_err())).await?;
        let topology = changes::topology(&call, &turn).await?;
        if is_new && body.allow_no_aof != Some(true) {
            durability::check_fit_for_events(&topology.primaries)?;
        }
        changes::make(&call, &turn, op(changes::deployment(&topology, is_new)?)?).await?;
        if let Some(category) = turn.term.glance(|state| Ok(state.unfinished_category(&name)))? {
            provision(&call, &turn, &category).await?;
            let feed = category.feed.incarnation;
            changes::make(&call, &turn, Op::ConfirmCategory { stream: name.clone(), feed }).await?;
        }
        let mut category = turn.term.glance(|state| state.category(&name))?;
        category.durability = Some(durability::describe(&topology.primaries, category.feed.replicas()));
        Reply::json(StatusCode::CREATED, &category)
    })
    .await
}

async fn provision(call: &Call, turn: &Turn, category: &Category) -> Result<(), ApiError> {
    let cluster = call.app.cluster_id().ok_or_else(ApiError::no_quorum)?;
    let cause = match timeout_at(turn.deadline, call.app.shards.provision_buckets(cluster, category)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "Redis did not answer in time".into(),
    };
    let name = &category.name;
    Err(ApiError::redis(format!(
        "category `{name}` lacks its buckets: {cause}; create it again to finish it"
    )))
}

/// Describe a category
#[utoipa::path(
    get, path = "/categories/{streamPrefix}",
    operation_id = "getCategory", tag = "categories",
    security(("bearer" = ["READ"]), ("basic" = ["READ"]), ("bearer" = ["MEMBER"]), ("basic" = ["MEMBER"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("audit" = Option<bool>, Query,
            description = "First compare the buckets with what the leader has seen, and stop those that lost commits"),
    ),
    responses(
        (status = 200, body = Category, description = "The category, and the shards of its feed"),
        (status = 404, body = ErrorBody, description = "`CATEGORY_NOT_FOUND`"),
    ),
)]
pub(super) async fn get(ReaderOrMember(call): ReaderOrMember) -> Outcome {
    let (name, query): (_, CategoryQuery) = (call.stream()?, call.query()?);
    call.at_leader(async |turn| {
        let mut category = turn.term.read(turn.deadline, |state| state.category(&name)).await?;
        if query.audit == Some(true) {
            changes::in_time(&turn, turn.term.audit_category(&name)).await??;
            category = turn.term.glance(|state| state.category(&name))?;
        }
        Reply::ok(&category)
    })
    .await
}

/// Delete a category, with its feed and its projections
///
/// Its events stay in Redis.
#[utoipa::path(
    delete, path = "/categories/{streamPrefix}",
    operation_id = "deleteCategory", tag = "categories",
    security(("bearer" = ["WRITE"]), ("basic" = ["WRITE"])),
    params(("streamPrefix" = StreamName, Path)),
    request_body = Option<Change>,
    responses(
        (status = 200, body = Stream, description = "The feed as it was"),
        (status = 404, body = ErrorBody, description = "`CATEGORY_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`GROUP_HAS_ACTIVE_MEMBERS`, `UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn delete(Writer(call): Writer) -> Outcome {
    let op = Op::delete_category(call.stream()?, &call.json()?)?;
    call.at_leader(async |turn| {
        changes::reply(StatusCode::OK, changes::make(&call, &turn, op.clone()).await?)
    })
    .await
}
