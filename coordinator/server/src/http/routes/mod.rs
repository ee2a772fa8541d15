//! The public routes. Each handler is described where it is written, and takes its caller as its argument.

mod adoption;
mod categories;
mod changes;
mod durability;
mod groups;
mod heartbeat;
mod letters;
mod monitoring;
mod node;
mod nodes;
mod reshards;
mod steering;
mod storage;
mod streams;
mod terraform;
mod users;

use std::sync::Arc;
use std::time::Duration;

use rsc_core::{Rejection, State};
use rsc_protocol::http::PREFIX;
use rsc_protocol::limits::MAX_HOLD_MS;
use serde::Serialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::Call;
use super::reply::{Outcome, Reply};
use crate::app::App;

pub(super) fn all() -> OpenApiRouter<Arc<App>> {
    let api = OpenApiRouter::new()
        .routes(routes!(node::login))
        .routes(routes!(users::change_own_password))
        .routes(routes!(users::rotate_token_key))
        .routes(routes!(users::list))
        .routes(routes!(users::add, users::remove))
        .routes(routes!(users::set_roles))
        .routes(routes!(users::set_password))
        .routes(routes!(node::cluster))
        .routes(routes!(nodes::list))
        .routes(routes!(nodes::add, nodes::replace, nodes::remove))
        .routes(routes!(nodes::lead))
        .routes(routes!(nodes::back_up))
        .routes(routes!(node::health))
        .routes(routes!(streams::list))
        .routes(routes!(streams::create, streams::get, storage::update, streams::delete))
        .routes(routes!(adoption::adopt))
        .routes(routes!(terraform::state))
        .routes(routes!(storage::shards))
        .routes(routes!(streams::routing))
        .routes(routes!(categories::list))
        .routes(routes!(categories::create, categories::get, categories::delete))
        .routes(routes!(groups::list))
        .routes(routes!(groups::create, groups::get, groups::delete))
        .routes(routes!(groups::routing))
        .routes(routes!(groups::shards))
        .routes(routes!(steering::seek))
        .routes(routes!(steering::pause))
        .routes(routes!(steering::resume))
        .routes(routes!(steering::evict))
        .routes(routes!(letters::skip))
        .routes(routes!(letters::list))
        .routes(routes!(letters::open))
        .routes(routes!(letters::redrive))
        .routes(routes!(letters::purge))
        .routes(routes!(heartbeat::heartbeat))
        .routes(routes!(reshards::scale_stream))
        .routes(routes!(reshards::scale_by_group))
        .routes(routes!(reshards::list))
        .routes(routes!(reshards::get))
        .routes(routes!(reshards::get_by_group))
        .routes(routes!(reshards::roll_back))
        .routes(routes!(reshards::roll_back_by_group))
        .merge(monitoring::api());
    OpenApiRouter::new()
        .routes(routes!(node::live))
        .routes(routes!(node::ready))
        .merge(monitoring::metrics())
        .nest(PREFIX, api)
}

/// Answers with a linearizable view of the metadata.
async fn view<T: Serialize>(call: &Call, view: impl Fn(&State) -> Result<T, Rejection>) -> Outcome {
    call.at_leader(async |turn| Reply::ok(&turn.term.read(turn.deadline, &view).await?)).await
}

fn hold(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0).min(MAX_HOLD_MS))
}
