//! Takes over the shard keys of another coordinator. Every refusal comes before anything is written.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::{Deployment, NewStream, Op};
use rsc_protocol::http::{Adopt, AdoptedGroup, Adoption, ErrorCode};
use rsc_protocol::limits::GROUPS;
use rsc_protocol::{GroupName, ShardIndex, ShardKey, StreamName};
use rsc_shard::{ExistingKey, guard_key};

use super::context::LeaderContext;
use super::redis;
use crate::error::{Error, Result};
use crate::limits;

/// Refuses bad input, which needs neither the leader nor Redis.
pub(crate) fn validate(body: &Adopt) -> Result<()> {
    NewStream::adopted(body, body.shard_count.unwrap_or(1), Deployment::default())?;
    Ok(())
}

pub(crate) async fn adopt(cx: &LeaderContext, stream: &StreamName, body: &Adopt) -> Result<Adoption> {
    let begun = cx.read_linearizable(|state| state.check_adoptable(stream, cx.idempotency_key())).await?;
    let deployment = redis::deployment(&redis::topology(cx).await?, true)?;
    let found = match redis::in_time(cx, cx.coordinator.shards.existing(stream)).await {
        Err(_) if begun => Err(Error::redis_is_slow(format!(
            "Redis is slow; the adoption of `{stream}` was accepted, and finishes by itself"
        ))),
        found => found,
    }?;
    let keys = Keys::contiguous(stream, found.map_err(redis::failed)?, body.shard_count)?;
    keys.check_unowned(cx.coordinator.cluster_id(), begun)?;
    let (consumer_groups, foreign_groups) = keys.groups(body.consumer_groups.as_deref())?;
    let (new, settings) = NewStream::adopted(body, keys.shards.len() as u32, deployment)?;
    let adoption = Adoption {
        stream_prefix: stream.clone(),
        dry_run: body.dry_run == Some(true),
        shard_count: new.shards,
        records: keys.shards.values().map(|shard| shard.length).sum(),
        settings,
        consumer_groups,
        foreign_groups,
    };
    if !adoption.dry_run {
        let groups = adoption.consumer_groups.iter().map(|group| group.consumer_group.clone()).collect();
        cx.commit(Op::AdoptStream { stream: stream.clone(), new, groups }).await?;
    }
    Ok(adoption)
}

/// If the last shards were once in use and have long been quiet, returns how many come before them. A scale-in may have
/// left them behind, and counting them would route keys differently from today's producers.
fn active_shards(last_written_ms: &[u64]) -> Option<u32> {
    let newest = last_written_ms.iter().max()?;
    let active = last_written_ms.iter().rposition(|ms| newest - ms < limits::LEFT_BEHIND_MS)? + 1;
    last_written_ms[active..].iter().any(|&ms| ms > 0).then_some(active as u32)
}

/// Streams that are numbered from 0 without a gap.
struct Keys<'a> {
    stream: &'a StreamName,
    shards: BTreeMap<ShardKey, ExistingKey>,
}

impl<'a> Keys<'a> {
    fn contiguous(
        stream: &'a StreamName,
        mut found: BTreeMap<ShardIndex, ExistingKey>,
        stated: Option<u32>,
    ) -> Result<Self> {
        let name = |index| ShardKey::plain(stream, ShardIndex(index));
        let refuse = |cause: String| Err(Error::invalid(format!("cannot adopt `{stream}`: {cause}")));
        let counted = found.iter().rfind(|(_, key)| key.is_stream()).map_or(0, |(index, _)| index.0 + 1);
        let count = stated.unwrap_or(counted.max(1));
        let mut shards = BTreeMap::new();
        for index in 0..count {
            match found.remove(&ShardIndex(index)) {
                Some(key) if key.is_stream() => shards.insert(name(index), key),
                Some(key) => return refuse(format!("`{}` is a {}, not a stream", name(index), key.kind)),
                None if counted == 0 => {
                    return refuse(format!(
                        "the coordinators' Redis has no key `{}`; check the name, or create the stream",
                        name(0)
                    ));
                }
                None if index >= counted => {
                    return refuse(format!("it has {counted} shard key(s), not {count}; check the count"));
                }
                None => {
                    return refuse(format!(
                        "`{0}` is missing, although `{1}` exists; make an empty shard with `XGROUP CREATE {0} \
                         GROUP 0 MKSTREAM` for each group, or rename the later keys if they are no shards",
                        name(index),
                        name(counted - 1)
                    ));
                }
            };
        }
        if counted > count {
            return refuse(format!(
                "`{}` lies beyond its {count} shard(s), and nobody would read it; delete such keys if they are \
                 drained, or adopt all {counted} and then scale to {count}",
                name(counted - 1)
            ));
        }
        if stated.is_none()
            && let Some(active) =
                active_shards(&Vec::from_iter((0..count).map(|it| shards[&name(it)].last.ms)))
        {
            return refuse(format!(
                "the keys from `{}` on got their last record long before the others, so a scale-in may have left \
                 them behind; state the shard count that producers route by",
                name(active)
            ));
        }
        Ok(Self { stream, shards })
    }

    /// Refuses keys that have a guard. Those of `cluster` pass if an earlier try of this request has `begun` the adoption.
    fn check_unowned(&self, cluster: Option<&str>, begun: bool) -> Result<()> {
        for (name, key) in &self.shards {
            let cause = match key.owner.as_deref() {
                _ if key.guard_is_taken => format!("`{}` is in the way; rename it", guard_key(name)),
                Some(owner) if Some(owner) != cluster => {
                    format!("`{name}` belongs to the coordinator cluster {owner}")
                }
                Some(_) if !begun => {
                    format!("this cluster is creating or deleting `{name}`; try again later")
                }
                _ => continue,
            };
            let message = format!("cannot adopt `{}`: {cause}", self.stream);
            return Err(Error::new(ErrorCode::StreamPrefixAlreadyExists, message));
        }
        Ok(())
    }

    /// The groups to take over, and the names of the others.
    fn groups(&self, named: Option<&[GroupName]>) -> Result<(Vec<AdoptedGroup>, Vec<String>)> {
        let all = BTreeSet::from_iter(self.shards.values().flat_map(|key| key.groups.keys()));
        let refuse = |cause: String| {
            let stream = self.stream;
            Error::invalid(format!("cannot adopt `{stream}`: {cause}, or name only the groups to adopt"))
        };
        let wanted: BTreeSet<GroupName> = match named {
            Some(named) => named.iter().cloned().collect(),
            None => {
                let names = all.iter().map(|name| name.parse()).collect::<Result<_, _>>();
                names.map_err(|error| refuse(format!("{error}. Remove that Redis group")))?
            }
        };
        if wanted.len() > GROUPS {
            let (count, limit) = (wanted.len(), GROUPS);
            return Err(refuse(format!("it has {count} groups and the limit is {limit}; remove some")));
        }
        let foreign = all.into_iter().filter(|name| !wanted.contains(name.as_str())).cloned().collect();
        let mut groups = Vec::new();
        for name in wanted {
            let (mut pending_count, mut lag) = (0, Some(0));
            for (key, shard) in &self.shards {
                let Some(group) = shard.groups.get(name.as_str()) else {
                    return Err(refuse(format!(
                        "`{key}` has no group `{name}`, so its position there is unknown; set one with `XGROUP \
                         CREATE {key} {name} 0` (or `$` to skip what is there)"
                    )));
                };
                pending_count += group.pending;
                lag = lag.zip(group.lag).map(|(sum, more)| sum + more);
            }
            groups.push(AdoptedGroup { consumer_group: name, pending_count, lag });
        }
        Ok((groups, foreign))
    }
}
