//! A stream's records, read without moving any group. Version 1's shapes hold text only; ours keeps every byte.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use rsc_protocol::http::{Direction, ErrorBody, RecordPage, Shard, StoredField, StoredRecord};
use rsc_protocol::{EntryId, GroupName, PAYLOAD_FIELD, ShardIndex, ShardKey, StreamName};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use tokio::time::timeout_at;
use utoipa::{IntoParams, ToSchema};

use super::asked::{Filter, blank};
use super::grafana::label;
use super::pager::{self, Cursor, Found, Page, Wanted};
use super::rows::GroupKey;
use crate::bounds;
use crate::http::auth::{Lister, Reader};
use crate::http::call::Call;
use crate::http::forward::Turn;
use crate::http::reply::{ApiError, Outcome, Reply};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Paging {
    /// `BACKWARD`, newest first, when absent.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<Direction>)]
    direction: Option<String>,
    /// The page begins beside this: a cursor from another page, or any record id.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<String>, pattern = r"^[0-9]+-[0-9]+(\.[0-9]+)?$")]
    cursor: Option<Cursor>,
    /// Only the records with this id. Each shard can have one.
    #[serde(default, deserialize_with = "blank")]
    record_id: Option<EntryId>,
    /// The most records: 25 when absent. A page also ends at 500, and at 1 MiB once it has a record.
    #[serde(default, deserialize_with = "blank")]
    #[param(minimum = 1)]
    limit: Option<usize>,
}

fn wanted(call: &Call) -> Result<Wanted, ApiError> {
    let Paging { direction, cursor, record_id, limit } = call.query()?;
    let direction = direction.map(|word| Direction::deserialize(word.to_uppercase().into_deserializer()));
    let invalid = |_: serde::de::value::Error| ApiError::invalid("direction must be BACKWARD or FORWARD");
    if limit == Some(0) {
        return Err(ApiError::invalid("limit must be at least 1"));
    }
    Ok(Wanted {
        direction: direction.transpose().map_err(invalid)?.unwrap_or_default(),
        cursor,
        id: record_id,
        limit: limit.unwrap_or(bounds::RECORDS_LISTED).min(bounds::PAGE_RECORDS),
    })
}

/// One shard, or none for all.
#[derive(Clone, Copy, Default)]
struct Selector(Option<ShardIndex>);

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(number) => Ok(Self(Some(ShardIndex(number)))),
            Err(_) if text.eq_ignore_ascii_case("all") => Ok(Self(None)),
            Err(_) => Err("expected a shard's number, or `all`"),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Selected {
    /// A shard's number, or `all`, which is the default.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<String>, pattern = "^([0-9]+|all)$")]
    shard_index: Option<Selector>,
}

fn selector(call: &Call) -> Result<Selector, ApiError> {
    Ok(call.query::<Selected>()?.shard_index.unwrap_or_default())
}

type Keys = Vec<(ShardIndex, ShardKey)>;

async fn keys(
    turn: &Turn,
    (stream, group): (&StreamName, Option<&GroupName>),
    Selector(only): Selector,
) -> Result<Keys, ApiError> {
    let shards = turn.term.read(turn.deadline, |state| {
        group.map(|group| state.group(stream, group)).transpose()?;
        state.shards(stream)
    });
    let selected = shards.await?.into_iter().filter(|(index, _)| only.is_none_or(|only| only == *index));
    match (Vec::from_iter(selected.map(|(index, shard)| (index, shard.key))), only) {
        (keys, Some(only)) if keys.is_empty() => {
            Err(ApiError::invalid(format!("stream `{stream}` has no shard {only}")))
        }
        (keys, _) => Ok(keys),
    }
}

async fn read(call: &Call, turn: &Turn, keys: Keys, wanted: Wanted) -> Result<Page, ApiError> {
    let give_up = turn.deadline - bounds::MARGIN;
    let page = timeout_at(give_up, pager::read(call.app.shards.clone(), keys, wanted)).await;
    page.map_err(|_| ApiError::redis("Redis did not answer in time"))?.map_err(ApiError::redis)
}

/// Read a page of a stream's records, or find one by its id
///
/// It needs no group. To turn round, pass the first record's `cursor` with the other direction.
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/messages",
    operation_id = "getStreamMessages", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path), Selected, Paging),
    responses(
        (status = 200, body = RecordPage, description = "The page"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn of_stream(Reader(call): Reader) -> Outcome {
    let (stream, selector, wanted) = (call.stream()?, selector(&call)?, wanted(&call)?);
    call.at_leader_using(bounds::RECORD_WORK_BYTES, async |turn| {
        let page = read(&call, &turn, keys(&turn, (&stream, None), selector).await?, wanted).await?;
        let field = |(name, value): (bytes::Bytes, bytes::Bytes)| StoredField {
            name: name.into(),
            value: value.into(),
        };
        let records = page.records.into_iter().map(|found| StoredRecord {
            shard_index: found.shard,
            stream_key: found.key,
            record_id: found.id,
            cursor: found.cursor.to_string(),
            size: found.size,
            key: found.record.key.map(Into::into),
            fields: found.record.fields.into_iter().map(field).collect(),
        });
        let next_cursor = page.next.map(|cursor| cursor.to_string());
        turn.term.monitor.render(|| Reply::ok(&RecordPage { records: records.collect(), next_cursor })).await
    })
    .await
}

/// A record as text.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RecordText {
    stream_key: ShardKey,
    record_id: EntryId,
    key: Option<String>,
    payload: Option<String>,
    /// Whether the text has every byte. It has not if some are not UTF-8, a field's name repeats, or the
    /// record is over the size limit.
    exact: bool,
    record_timestamp_ms: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    record_time: Option<Timestamp>,
}

/// With its fields.
fn as_text(Found { key, id, record, size, .. }: Found) -> (RecordText, BTreeMap<String, String>) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // Of two fields with one name, the first counts, as it does for consumers.
    let fields =
        BTreeMap::from_iter(record.fields.iter().rev().map(|(name, value)| (text(name), text(value))));
    let mut parts = record.fields.iter().flat_map(|(name, value)| [name, value]).chain(&record.key);
    let is_whole = fields.len() == record.fields.len() && size <= bounds::SHOWN_RECORD_BYTES;
    let text = RecordText {
        stream_key: key,
        record_id: id,
        key: record.key.as_deref().map(text),
        payload: fields.get(PAYLOAD_FIELD).cloned(),
        exact: is_whole && parts.all(|part| str::from_utf8(part).is_ok()),
        record_timestamp_ms: id.ms,
        record_time: i64::try_from(id.ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()),
    };
    (text, fields)
}

#[derive(Serialize, ToSchema)]
struct Message {
    #[serde(flatten)]
    group: GroupKey,
    shard: Shard,
    #[serde(flatten)]
    text: RecordText,
    fields: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Messages {
    #[serde(flatten)]
    group: GroupKey,
    shard: Shard,
    stream_key: ShardKey,
    direction: Direction,
    limit: usize,
    records: Vec<Message>,
    /// Null at the end.
    next_cursor: Option<String>,
}

/// Read a page of one shard's records, as text
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/groups/{consumerGroup}/shards/{shardIndex}/messages",
    operation_id = "getStreamShardMessages", tag = "monitoring",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("shardIndex" = ShardIndex, Path),
        Paging,
    ),
    responses(
        (status = 200, body = Messages, description = "The page"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn of_shard(Reader(call): Reader) -> Outcome {
    let ((stream, name), wanted) = (call.group()?, wanted(&call)?);
    let index =
        call.param("shardIndex")?.parse().map_err(|_| ApiError::invalid("shardIndex must be a whole number"));
    let shard = Shard { shard_index: ShardIndex(index?) };
    let group = GroupKey { stream_prefix: stream.clone(), consumer_group: name.clone() };
    call.at_leader_using(bounds::RECORD_WORK_BYTES, async |turn| {
        let keys = keys(&turn, (&stream, Some(&name)), Selector(Some(shard.shard_index))).await?;
        let stream_key = keys[0].1.clone();
        let Page { records, next } = read(&call, &turn, keys, wanted).await?;
        let message = |(text, fields)| Message { group: group.clone(), shard, text, fields };
        let reply = || Messages {
            group: group.clone(),
            shard,
            stream_key,
            direction: wanted.direction,
            limit: wanted.limit,
            records: records.into_iter().map(as_text).map(message).collect(),
            next_cursor: next.map(|cursor| cursor.to_string()),
        };
        turn.term.monitor.render(|| Reply::ok(&reply())).await
    })
    .await
}

/// A record, with what describes its page.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MessageRow {
    stream_prefix: StreamName,
    consumer_group: Option<GroupName>,
    shard_index: ShardIndex,
    shard_label: String,
    #[serde(flatten)]
    text: RecordText,
    fields_json: String,
    /// The query's `shardIndex`.
    shard_selector: String,
    page_direction: Direction,
    page_limit: usize,
    page_next_cursor: Option<String>,
    /// The records in the selected shards, but for any that the leader has yet to count.
    page_total_messages: u64,
}

/// Read a page of records as flat rows
#[utoipa::path(
    get, path = "/monitoring/grafana/messages",
    operation_id = "listGrafanaMessageRows", tag = "grafana",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(Filter, Selected, Paging),
    responses(
        (status = 200, body = Vec<MessageRow>, description = "The page: empty unless the query names a stream"),
        (status = 503, body = ErrorBody, description = "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`"),
    ),
)]
pub(super) async fn for_grafana(Lister(call): Lister) -> Outcome {
    let (filter, Selector(only), wanted): (Filter, _, _) = (call.query()?, selector(&call)?, wanted(&call)?);
    call.at_leader_using(bounds::RECORD_WORK_BYTES, async |turn| {
        let sample = turn.term.sample(&call.app.shards, turn.deadline).await?;
        let has_group = |groups: &[GroupName]| filter.consumer_group.iter().all(|it| groups.contains(it));
        let stream = filter.stream_prefix.as_ref().and(filter.streams(&call, &sample).pop());
        let Some(stream) = stream.filter(|it| has_group(&it.stream.consumer_groups)) else {
            return Reply::ok(&[(); 0]);
        };
        let shards =
            Vec::from_iter(stream.shards.iter().filter(|it| only.is_none_or(|only| only == it.shard_index)));
        let keys = Vec::from_iter(shards.iter().map(|shard| (shard.shard_index, shard.stream_key.clone())));
        let Page { records, next } = read(&call, &turn, keys, wanted).await?;
        let page_total_messages = shards.iter().filter_map(|shard| shard.length).sum();
        let row = |found: Found| {
            let (shard_index, (text, fields)) = (found.shard, as_text(found));
            MessageRow {
                stream_prefix: stream.stream.stream_prefix.clone(),
                consumer_group: filter.consumer_group.clone(),
                shard_index,
                shard_label: label(shard_index),
                text,
                fields_json: serde_json::to_string(&fields).expect("a map of texts is JSON"),
                shard_selector: only.map_or("all".into(), |shard| shard.to_string()),
                page_direction: wanted.direction,
                page_limit: wanted.limit,
                page_next_cursor: next.map(|cursor| cursor.to_string()),
                page_total_messages,
            }
        };
        turn.term.monitor.render(|| Reply::ok(&Vec::from_iter(records.into_iter().map(row)))).await
    })
    .await
}
