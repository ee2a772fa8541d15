//! Named producers and outboxes.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::ProducerName;
use rsc_protocol::limits::PRODUCER_NAMES;
use rsc_protocol::shard::{
    Denied, OutboxBatch, ProducerDetail, ShardRef, SourceName, SourceState, UpdateSource,
};
use rsc_redis::{ConnectionKind, Error, ErrorKind, ScriptCall};

use super::grant::denial;
use crate::reply::ReplyList;
use crate::scripts::{self, exact, text_or_empty};
use crate::shards::{Shards, on_shard};
use crate::source_format::{MarkText, decode_records, decode_route, encode_route, take_mark};

impl Shards {
    /// Changes a source and reads it. A removed shard has none, and denies a claim as if it had no guard.
    pub async fn update_source(&self, update: &UpdateSource) -> Result<Result<SourceState, Denied>, Error> {
        on_shard(&update.of.shard.key, async {
            let field = match &update.of.name {
                SourceName::Producer(name) => format!("source:{name}"),
                SourceName::Outbox { group, stream } => format!("outbox:{group}/{stream}"),
            };
            let (reply, replicated) =
                self.redis.run_replicated(&encode(update, &field)?, update.min_replicas).await?;
            let mut items = ReplyList::of(reply.value)?;
            let status: String = items.take()?;
            if status == "too-many" {
                let problem = format_args!(
                    "the stream has {PRODUCER_NAMES} named producers, which is the limit; forget one that is done"
                );
                return Err(Error::new(ErrorKind::Invalid, problem));
            } else if let Some(denied) = denial(&status)? {
                return Ok(Err(denied));
            }
            replicated.and_then(|()| source_state(items, update, &field)).map(Ok)
        })
        .await
    }

    /// The named producers that a shard's guard keeps, by name. It needs the coordinator's ACL.
    pub async fn producers(&self, shard: &ShardRef) -> Result<Vec<ProducerDetail>, Error> {
        on_shard(&shard.key, async {
            let mut call = scripts::call(&scripts::PRODUCERS, &shard.key);
            let reply = self.redis.run(ConnectionKind::Read, call.arg(exact(shard.incarnation.0)?)).await?;
            let mut producers = ReplyList::of(reply.value)?.each(|producers| {
                let mut items = producers.list()?;
                Ok(ProducerDetail {
                    name: items.take()?,
                    stored_through: take_mark(&mut items)?.number,
                    runs: items.take()?,
                    is_closed: items.flag()?,
                    idle: Duration::from_millis(items.take()?),
                })
            })?;
            producers.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            Ok(producers)
        })
        .await
    }

    /// Forgets a named producer, waits for the replicas, and returns whether the guard had it.
    pub async fn forget_producer(&self, shard: &ShardRef, name: &ProducerName) -> Result<bool, Error> {
        let forget = async {
            let mut call = scripts::call(&scripts::PRODUCERS, &shard.key);
            call.arg(exact(shard.incarnation.0)?).arg(name.as_str());
            self.redis.run(ConnectionKind::Control, &call).await?.decode()
        };
        on_shard(&shard.key, self.with_failover_check(&shard.key, forget)).await
    }
}

fn encode(update: &UpdateSource, field: &str) -> Result<ScriptCall<'static>, Error> {
    let invalid = |problem| Err(Error::new(ErrorKind::Invalid, problem));
    let mut call = scripts::call(&scripts::UPDATE_SOURCE, &update.of.shard.key);
    call.arg(exact(update.of.shard.incarnation.0)?).arg(field);
    call.arg(MarkText(update.floor).to_string()).arg(update.revision);
    match &update.route {
        Some(route) if route.revision == 0 => return invalid("a route's revision cannot be 0"),
        Some(route) => call.arg(route.revision).arg(encode_route(route)),
        None => call.arg(&["", ""]),
    };
    match (&update.of.name, update.holder) {
        (SourceName::Producer(_), Some(holder)) => {
            call.arg(holder.id).arg(holder.claims).arg(holder.first).arg(holder.closes)
        }
        (SourceName::Outbox { group, stream }, None) => {
            call.arg(group.0).arg(stream.as_str()).arg(text_or_empty(update.read_after.map(MarkText)))
        }
        _ => return invalid("a named producer has a holder, and an outbox has none"),
    };
    Ok(call)
}

fn source_state(mut items: ReplyList, update: &UpdateSource, field: &str) -> Result<SourceState, Error> {
    let mut state = SourceState {
        holder: items.take()?,
        first: items.take()?,
        floor: take_mark(&mut items)?,
        is_forgotten: items.flag()?,
        last: take_mark(&mut items)?,
        bytes: items.take()?,
        batches: items.list()?.each(|batches| {
            let mut batch = batches.list()?;
            let (after, last) = (take_mark(&mut batch)?, take_mark(&mut batch)?);
            let records = decode_records(batch.bytes()?, last.number.saturating_sub(after.number));
            let records =
                records.map_err(|error| in_field(error, &format!("{field}/{}/records", after.number)))?;
            Ok(OutboxBatch { after, token: last.token, records })
        })?,
        revision: items.take()?,
        route: None,
    };
    state.route = match &update.route {
        _ if [0, update.revision].contains(&state.revision) => None,
        Some(route) if route.revision == state.revision => Some(route.clone()),
        _ => {
            let route = decode_route(items.bytes()?);
            Some(Arc::new(route.map_err(|error| in_field(error, &format!("{field}/route")))?))
        }
    };
    Ok(state)
}

fn in_field(error: Error, field: &str) -> Error {
    error.about(format_args!("the guard's field `{field}`"))
}
