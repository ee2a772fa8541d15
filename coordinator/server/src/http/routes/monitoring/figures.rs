//! What the console and `rscctl top` ask for.

use base64::prelude::{BASE64_STANDARD, Engine};
use rsc_protocol::http::{
    ErrorBody, GroupDetail, GroupPreview, KeyPlace, Overview, PrimaryPreview, ScalePreview, Session,
    StreamDetail, StreamOverview,
};
use rsc_protocol::{GroupName, ShardKey, SlotMap, StreamName};
use serde::Deserialize;
use utoipa::IntoParams;

use super::asked::{Window, blank};
use super::sampled;
use crate::bounds;
use crate::http::auth::{Lister, Reader, SignedIn};
use crate::http::reply::{ApiError, Outcome, Reply};
use crate::leader::Term;
use crate::monitor::StreamSample;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Points {
    /// Points of history, 5 s apart. When absent, none in the overview and otherwise all 120 that are kept.
    #[serde(default, deserialize_with = "blank")]
    points: Option<usize>,
}

/// Get the caller's name and roles
#[utoipa::path(
    get, path = "/monitoring/session",
    operation_id = "getMonitoringSession", tag = "access",
    security(("bearer" = []), ("basic" = [])),
    responses((status = 200, body = Session, description = "The caller")),
)]
pub(super) async fn session(SignedIn(call): SignedIn) -> Outcome {
    let roles = call.user.iter().flat_map(|user| user.role_names()).collect();
    Reply::ok(&Session { authenticated: true, username: call.user_name().into(), roles })
}

/// The streams with their groups, and the times of their histories.
fn overviews(
    term: &Term,
    streams: &[&StreamSample],
    points: usize,
) -> Result<(Vec<StreamOverview>, Vec<i64>), ApiError> {
    let groups = streams.iter().map(|stream| stream.groups(term)).collect::<Result<Vec<_>, _>>()?;
    let history = term.monitor.history();
    let overviews = streams.iter().zip(groups).map(|(stream, groups)| StreamOverview {
        groups: groups.iter().map(|group| group.brief(&history, points)).collect(),
        ..stream.overview(&history, points)
    });
    Ok((overviews.collect(), history.times(points)))
}

/// Get every stream and group, with rates, lag and why any is not moving
#[utoipa::path(
    get, path = "/monitoring/overview",
    operation_id = "getMonitoringOverview", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(Points, Window),
    responses((status = 200, body = Overview, description = "The streams that the caller may read")),
)]
pub(super) async fn overview(Lister(call): Lister) -> Outcome {
    let (Points { points }, window): (_, Window) = (call.query()?, call.query()?);
    sampled(&call, |sample, term| {
        let shown = sample.streams.values().filter(|it| call.may_read(&it.stream.stream_prefix));
        let (streams, history_times) = overviews(term, &window.cut(shown.clone())?, points.unwrap_or(0))?;
        Ok(Overview { sampled_at: sample.time, history_times, total: shown.count() as u64, streams })
    })
    .await
}

/// Get a stream's figures, with its groups and shards
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}",
    operation_id = "getMonitoringStream", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), Points),
    responses(
        (status = 200, body = StreamDetail, description = "The stream"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn stream(Reader(call): Reader) -> Outcome {
    let (name, Points { points }) = (call.stream()?, call.query()?);
    sampled(&call, |sample, term| {
        let stream = sample.stream(&name)?;
        let (mut one, history_times) = overviews(term, &[stream], points.unwrap_or(bounds::HISTORY_POINTS))?;
        Ok(StreamDetail {
            sampled_at: sample.time,
            history_times,
            stream: one.remove(0),
            shards: stream.shards.clone(),
            primaries: sample.primaries(stream),
        })
    })
    .await
}

/// Get a group's figures, with its members and each shard's owner and primary
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/shards",
    operation_id = "getMonitoringGroupShards", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), ("consumerGroup" = GroupName, Path), Points),
    responses(
        (status = 200, body = GroupDetail, description = "The group"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
    ),
)]
pub(super) async fn group(Reader(call): Reader) -> Outcome {
    let ((stream, group), Points { points }) = (call.group()?, call.query()?);
    let points = points.unwrap_or(bounds::HISTORY_POINTS);
    sampled(&call, |sample, term| {
        let stream = sample.stream(&stream)?;
        let group = stream.group(term, &group)?;
        let history = term.monitor.history();
        Ok(GroupDetail {
            sampled_at: sample.time,
            history_times: history.times(points),
            stream: stream.overview(&history, points),
            group: group.overview(&history, points),
            shards: group.shards.clone(),
            members: group.members.clone(),
            primaries: sample.primaries(stream),
        })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Key {
    /// The key, as text.
    #[param(example = "customer-42")]
    key: Option<String>,
    /// Or its bytes, in base64.
    key_base64: Option<String>,
}

/// Get the shards that hold a key's records
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/shard-for-key",
    operation_id = "getShardForKey", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), Key),
    responses(
        (status = 200, body = KeyPlace, description = "Its shard now, and in each earlier generation that is kept"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
    ),
)]
pub(super) async fn shard_for_key(Reader(call): Reader) -> Outcome {
    let stream = call.stream()?;
    let key = match call.query()? {
        Key { key: Some(text), key_base64: None } => text.into_bytes(),
        // A bare `+` in a query arrives as a space.
        Key { key: None, key_base64: Some(text) } => (BASE64_STANDARD.decode(text.replace(' ', "+")))
            .map_err(|error| ApiError::invalid(format!("keyBase64 is not base64: {error}")))?,
        _ => return Err(ApiError::invalid("give either `key` or `keyBase64`")),
    };
    call.at_leader(async |turn| {
        Reply::ok(&turn.term.read(turn.deadline, |state| state.key_place(&stream, &key)).await?)
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Target {
    /// The shard count to ask about.
    #[param(example = 8, maximum = 4096)]
    target_shard_count: u32,
}

/// Learn what a reshard would do, and change nothing
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/scale-preview",
    operation_id = "previewStreamScale", tag = "reshards",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), Target),
    responses(
        (status = 200, body = ScalePreview, description = "What it would do now"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`ACTIVE_MIGRATION_EXISTS`"),
    ),
)]
pub(super) async fn scale_preview(Reader(call): Reader) -> Outcome {
    let (name, Target { target_shard_count: to }) = (call.stream()?, call.query()?);
    sampled(&call, |sample, term| {
        let stream = sample.stream(&name)?;
        let slots = match sample.owners.as_slice() {
            [] => SlotMap::single(),
            owners => SlotMap { primaries: owners.iter().map(|owner| owner.slots.clone()).collect() },
        };
        let slots = term.glance(|state| state.keys_after_scale(&name, to, &slots))?;
        let slots = Vec::from_iter(slots.iter().map(ShardKey::slot));
        let primaries =
            sample.owners.iter().zip(sample.primaries(stream)).map(|(owner, now)| PrimaryPreview {
                address: now.address,
                from_shard_count: now.shard_count,
                to_shard_count: slots.iter().filter(|&&slot| owner.serves(slot)).count() as u32,
            });
        let groups = stream.groups(term)?.into_iter().map(|group| GroupPreview {
            consumer_group: group.group.consumer_group.clone(),
            member_count: group.figures.member_count,
            idle_members: group.figures.member_count.saturating_sub(to),
            lag: group.figures.lag,
        });
        Ok(ScalePreview {
            from_shard_count: stream.stream.shard_count,
            to_shard_count: to,
            moved_key_share: moved_share(stream.stream.shard_count, to),
            groups: groups.collect(),
            primaries: primaries.collect(),
        })
    })
    .await
}

/// A hash has the same remainder by both counts with the chance gcd / max.
fn moved_share(from: u32, to: u32) -> f64 {
    match (1..=from.min(to)).rfind(|&it| from.is_multiple_of(it) && to.is_multiple_of(it)) {
        Some(gcd) => 1.0 - f64::from(gcd) / f64::from(from.max(to)),
        None => f64::from(u8::from(from != to)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_of_moved_keys_is_that_of_real_routing() {
        for (from, to) in [(4, 8), (12, 8), (3, 7), (5, 5), (1, 3)] {
            let shard = |key: u32, count: u32| {
                rsc_protocol::shard_for_key(&key.to_le_bytes(), count.try_into().unwrap())
            };
            let moved = (0..10_000).filter(|&key| shard(key, from) != shard(key, to)).count();
            assert!(
                (moved as f64 / 10_000.0 - moved_share(from, to)).abs() < 0.02,
                "{from} to {to}: {moved}"
            );
        }
        assert_eq!([moved_share(0, 0), moved_share(4, 0), moved_share(0, 4)], [0.0, 1.0, 1.0]);
    }
}
