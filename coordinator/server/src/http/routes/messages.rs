//! A stream's records, read without moving any group. Version 1's shapes hold text only; ours keeps every byte.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use rsc_protocol::http::{Direction, Generations, RecordPage, Shard, StoredField, StoredRecord};
use rsc_protocol::{EntryId, GroupName, PAYLOAD_FIELD, ShardIndex, ShardKey, StreamName};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::describe::{RedisUnavailable, UnknownGroup, UnknownStream};
use super::grafana::label;
use super::monitoring_query::{Filter, Key, blank};
use super::version_1_rows::GroupKey;
use crate::error::{Error, Result};
use crate::http::auth::{Lister, Reader, ReaderOrMember};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::limits;
use crate::service::records::{self, Cursor, Found, Page, Wanted};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Paging {
    /// `BACKWARD`, newest first, when absent.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<Direction>)]
    direction: Option<String>,
    /// The page begins just past this: a cursor from another page, or any record id.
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

fn wanted(req: &ApiRequest) -> Result<Wanted> {
    let Paging { direction, cursor, record_id, limit } = req.query()?;
    let direction = direction.map(|word| Direction::deserialize(word.to_uppercase().into_deserializer()));
    let invalid = |_: serde::de::value::Error| Error::invalid("direction must be BACKWARD or FORWARD");
    if limit == Some(0) {
        return Err(Error::invalid("limit must be at least 1"));
    }
    Ok(Wanted {
        direction: direction.transpose().map_err(invalid)?.unwrap_or_default(),
        cursor,
        ids: record_id.map_or(EntryId::ZERO..=EntryId::MAX, |id| id..=id),
        key: None,
        limit: limit.unwrap_or(limits::RECORDS_LISTED).min(limits::PAGE_RECORDS),
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// Only records stored at this time or later, by Redis's clock.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Only records stored before this time.
    #[serde(default, deserialize_with = "blank")]
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
}

/// With the query's key and times.
fn searched(req: &ApiRequest) -> Result<Wanted> {
    let (wanted, Period { since, until }) = (wanted(req)?, req.query()?);
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Error::invalid("`since` must not be after `until`"));
    }
    let ms = |time: Timestamp| u64::try_from(time.as_millisecond()).unwrap_or(0);
    let (period, (low, high)) = (EntryId::period(since.map(ms), until.map(ms)), wanted.ids.into_inner());
    let key = req.query::<Key>()?.without_blanks().bytes()?;
    Ok(Wanted { ids: low.max(*period.start())..=high.min(*period.end()), key, ..wanted })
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

fn selector(req: &ApiRequest) -> Result<Selector> {
    Ok(req.query::<Selected>()?.shard_index.unwrap_or_default())
}

/// Read a page of a stream's records, or search them by id, key or time
///
/// It needs no group. To page the other way, pass the first record's `cursor` with the other direction. One request
/// examines a bounded number of records, so a search has reached the end only when `nextCursor` is null.
#[utoipa::path(
    get, path = "/monitoring/streams/{streamPrefix}/messages",
    operation_id = "getStreamMessages", tag = "monitoring",
    params(Selected, Paging, Key, Period),
    responses((status = 200, body = RecordPage, description = "The page"), UnknownStream, RedisUnavailable),
)]
pub(super) async fn of_stream(Reader(req): Reader) -> Result<Reply> {
    let (stream, selector, wanted) = (req.stream()?, selector(&req)?, searched(&req)?);
    req.at_leader_using(limits::RECORD_WORK_BYTES, async |cx| {
        let keys = records::keys(&cx, (&stream, None), selector.0, wanted.key.as_deref()).await?;
        let page = records::read(&cx, keys, &wanted).await?;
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
            damage: found.damage.map(|damage| damage.to_string()),
        });
        let (next_cursor, stopped_early) = (page.next.map(|cursor| cursor.to_string()), page.stopped_early);
        cx.leadership
            .monitor
            .render(|| Reply::ok(&RecordPage { records: records.collect(), next_cursor, stopped_early }))
            .await
    })
    .await
}

/// Get a stream's generations and shards, to read its records without a group
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/generations", operation_id = "getStreamGenerations", tag = "streams",
    responses((status = 200, body = Generations, description = "Those that can still hold records"), UnknownStream),
)]
pub(super) async fn generations(ReaderOrMember(req): ReaderOrMember) -> Result<Reply> {
    let stream = req.stream()?;
    req.read(|state| state.generations(&stream)).await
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
    /// record is damaged or over the size limit.
    exact: bool,
    record_timestamp_ms: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    record_time: Option<Timestamp>,
}

/// With its fields.
fn as_text(Found { key, id, record, size, damage, .. }: Found) -> (RecordText, BTreeMap<String, String>) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // Of two fields with one name, the first counts, as it does for consumers.
    let fields =
        BTreeMap::from_iter(record.fields.iter().rev().map(|(name, value)| (text(name), text(value))));
    let mut parts = record.fields.iter().flat_map(|(name, value)| [name, value]).chain(&record.key);
    let is_whole = fields.len() == record.fields.len() && size <= limits::SHOWN_RECORD_BYTES;
    let text = RecordText {
        stream_key: key,
        record_id: id,
        key: record.key.as_deref().map(text),
        payload: fields.get(PAYLOAD_FIELD).cloned(),
        exact: is_whole && damage.is_none() && parts.all(|part| str::from_utf8(part).is_ok()),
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
    /// Why it cannot be read, if it lies in a damaged batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    damage: Option<String>,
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
    params(Paging),
    responses((status = 200, body = Messages, description = "The page"), UnknownGroup, RedisUnavailable),
)]
pub(super) async fn of_shard(Reader(req): Reader) -> Result<Reply> {
    let ((stream, name), wanted) = (req.group()?, wanted(&req)?);
    let index =
        req.param("shardIndex")?.parse().map_err(|_| Error::invalid("shardIndex must be a whole number"));
    let shard = Shard { shard_index: ShardIndex(index?) };
    let group = GroupKey { stream_prefix: stream.clone(), consumer_group: name.clone() };
    req.at_leader_using(limits::RECORD_WORK_BYTES, async |cx| {
        let keys = records::keys(&cx, (&stream, Some(&name)), Some(shard.shard_index), None).await?;
        let stream_key = keys[0].1.clone();
        let Page { records, next, .. } = records::read(&cx, keys, &wanted).await?;
        let message = |found: Found| {
            let (damage, (text, fields)) = (found.damage.map(|it| it.to_string()), as_text(found));
            Message { group: group.clone(), shard, text, fields, damage }
        };
        let reply = || Messages {
            group: group.clone(),
            shard,
            stream_key,
            direction: wanted.direction,
            limit: wanted.limit,
            records: records.into_iter().map(message).collect(),
            next_cursor: next.map(|cursor| cursor.to_string()),
        };
        cx.leadership.monitor.render(|| Reply::ok(&reply())).await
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
    /// Why it cannot be read, if it lies in a damaged batch, and otherwise empty.
    damage: String,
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
    get, path = "/monitoring/grafana/messages", operation_id = "listGrafanaMessageRows", tag = "grafana",
    params(Filter, Selected, Paging),
    responses(
        (status = 200, body = Vec<MessageRow>, description = "The page: empty unless the query names a stream"),
        RedisUnavailable,
    ),
)]
pub(super) async fn for_grafana(Lister(req): Lister) -> Result<Reply> {
    let (filter, Selector(only), wanted): (Filter, _, _) = (req.query()?, selector(&req)?, wanted(&req)?);
    req.at_leader_using(limits::RECORD_WORK_BYTES, async |cx| {
        let sample = cx.leadership.sample(cx.deadline).await?;
        let has_group = |groups: &[GroupName]| filter.consumer_group.iter().all(|it| groups.contains(it));
        let stream = filter.stream_prefix.as_ref().and(filter.streams(&cx.caller, &sample).pop());
        let Some(stream) = stream.filter(|it| has_group(&it.stream.consumer_groups)) else {
            return Reply::ok(&[(); 0]);
        };
        let shards =
            Vec::from_iter(stream.shards.iter().filter(|it| only.is_none_or(|only| only == it.shard_index)));
        let keys = Vec::from_iter(shards.iter().map(|shard| (shard.shard_index, shard.stream_key.clone())));
        let Page { records, next, .. } = records::read(&cx, keys, &wanted).await?;
        let page_total_messages = shards.iter().filter_map(|shard| shard.length).sum();
        let row = |found: Found| {
            let damage = found.damage.map(|it| it.to_string()).unwrap_or_default();
            let (shard_index, (text, fields)) = (found.shard, as_text(found));
            MessageRow {
                stream_prefix: stream.stream.stream_prefix.clone(),
                consumer_group: filter.consumer_group.clone(),
                shard_index,
                shard_label: label(shard_index),
                text,
                fields_json: serde_json::to_string(&fields).expect("a map of texts is JSON"),
                damage,
                shard_selector: only.map_or("all".into(), |shard| shard.to_string()),
                page_direction: wanted.direction,
                page_limit: wanted.limit,
                page_next_cursor: next.map(|cursor| cursor.to_string()),
                page_total_messages,
            }
        };
        cx.leadership.monitor.render(|| Reply::ok(&Vec::from_iter(records.into_iter().map(row)))).await
    })
    .await
}
