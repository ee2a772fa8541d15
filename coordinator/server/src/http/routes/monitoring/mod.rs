//! Monitoring. Every figure comes from the leader's sample; only a page of records is read from Redis.

mod asked;
mod figures;
mod grafana;
mod groups;
mod messages;
mod pager;
mod prometheus;
mod rows;

use std::sync::Arc;

use serde::Serialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::call::Call;
use crate::http::reply::{ApiError, Outcome, Reply};
use crate::leader::Term;
use crate::monitor::{GroupSample, Sample};

/// Those under the API's prefix.
pub(super) fn api() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(figures::session))
        .routes(routes!(figures::overview))
        .routes(routes!(figures::stream))
        .routes(routes!(figures::group))
        .routes(routes!(figures::shard_for_key))
        .routes(routes!(figures::scale_preview))
        .routes(routes!(groups::compatibility))
        .routes(routes!(groups::list))
        .routes(routes!(groups::get))
        .routes(routes!(groups::members))
        .routes(routes!(groups::assignments))
        .routes(routes!(groups::consumption))
        .routes(routes!(groups::migrations))
        .routes(routes!(groups::offsets))
        .routes(routes!(messages::of_stream))
        .routes(routes!(messages::of_shard))
        .routes(routes!(messages::for_grafana))
        .routes(routes!(grafana::groups))
        .routes(routes!(grafana::members))
        .routes(routes!(grafana::shards))
        .routes(routes!(grafana::assignments))
        .routes(routes!(grafana::stream_options))
        .routes(routes!(grafana::group_options))
        .routes(routes!(grafana::shard_options))
}

pub(super) fn metrics() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new().routes(routes!(prometheus::scrape))
}

/// Answers with a view of the sample.
async fn sampled<T: Serialize>(call: &Call, view: impl Fn(&Sample, &Term) -> Result<T, ApiError>) -> Outcome {
    call.at_leader(async |turn| {
        let sample = turn.term.sample(&call.app.shards, turn.deadline).await?;
        turn.term.monitor.render(|| Reply::ok(&view(&sample, &turn.term)?)).await
    })
    .await
}

/// The same for the group in the path.
async fn of_group<T: Serialize>(
    call: &Call,
    view: impl Fn(&GroupSample, &Sample) -> Result<T, ApiError>,
) -> Outcome {
    let (stream, group) = call.group()?;
    sampled(call, |sample, term| view(&*sample.stream(&stream)?.group(term, &group)?, sample)).await
}
