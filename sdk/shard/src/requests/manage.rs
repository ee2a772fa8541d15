//! The leader's requests: sync, inspect, trim and delete.

use rsc_protocol::shard::{
    Delete, Deleted, Gate, GroupView, GuardLayout, HeldTotals, Inspect, Inspected, Partial, Reset, ShardRef,
    ShardSpec, ShardView, SliceView, Synced, Trim,
};
use rsc_protocol::{Generation, GrantEpoch, GroupName, Incarnation, Overflow, StreamFormat, Version};
use rsc_redis::{ConnectionKind, Error, ScriptCall};

use crate::keys::{guard_key, held_key};
use crate::reply::{ReplyList, malformed};
use crate::scripts::{self, exact, text_or_empty};
use crate::shards::{Shards, on_shard};

/// The answer to a [`Trim`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trimmed {
    /// Records that this call removed.
    pub removed: u64,
    /// The call stopped at its bound: call again.
    pub more: bool,
}

impl Shards {
    /// Makes the shard match `spec`.
    pub async fn sync(&self, spec: &ShardSpec) -> Result<Synced, Error> {
        on_shard(&spec.shard.key, async {
            let run = |names_held| async move {
                let call = encode(spec, names_held)?;
                let mut items = ReplyList::of(self.redis.run(ConnectionKind::Control, &call).await?.value)?;
                Ok::<_, Error>((items.take::<String>()?, items))
            };
            let (status, mut items) = match run(false).await? {
                (status, _) if status == "held" => run(true).await?,
                answer => answer,
            };
            match status.as_str() {
                "ok" => {
                    let removed = spec.delta.as_ref().map_or(&[][..], |delta| &delta.removed);
                    let done = Synced::Done {
                        found: items.optional()?.map(Version),
                        view: view(items.list()?, removed)?,
                    };
                    if items.optional::<String>()?.is_some() {
                        self.purge_dead_letters(&spec.shard.key, &spec.cluster).await?;
                    }
                    Ok(done)
                }
                "stale" => Ok(Synced::Stale(Version(items.take()?))),
                "occupied" => Ok(Synced::Occupied),
                "diverged" => Ok(Synced::Diverged),
                _ => Err(malformed("the answer to a sync")),
            }
        })
        .await
    }

    /// Describes the shard and all its groups.
    pub async fn inspect(&self, shard: &ShardRef) -> Result<Inspected, Error> {
        Ok(self.run_inspect(&Inspect::whole(shard.clone())).await?.0)
    }

    /// Like [`Self::inspect`] for one group, which costs less where there are many. If that group is missing, the
    /// view has all the others.
    pub async fn inspect_group(&self, shard: &ShardRef, group: &GroupName) -> Result<Inspected, Error> {
        Ok(self.run_inspect(&Inspect::group(shard.clone(), group.clone())).await?.0)
    }

    /// Also tells whether entries were deleted from the middle of the shard.
    pub(super) async fn run_inspect(&self, inspect: &Inspect) -> Result<(Inspected, bool), Error> {
        let shard = &inspect.shard;
        on_shard(&shard.key, async {
            let mut call = scripts::call(&scripts::INSPECT, &shard.key);
            call.arg(exact(shard.incarnation.0)?).arg(text_or_empty(inspect.announced));
            if let Some(only) = &inspect.only {
                call.arg(only.after.to_string()).arg(words(&only.groups)).arg(words(&only.if_grown));
            }
            let mut items = ReplyList::of(self.redis.run(ConnectionKind::Read, &call).await?.value)?;
            match items.take::<String>()?.as_str() {
                "ok" => Ok((Inspected::Found(view(items.list()?, &[])?), items.flag()?)),
                "missing" => Ok((Inspected::Missing, false)),
                _ => Err(malformed("the answer to an inspection")),
            }
        })
        .await
    }

    /// Removes a bounded number of the entries that may go.
    pub async fn trim(&self, trim: &Trim) -> Result<Trimmed, Error> {
        on_shard(&trim.shard.key, async {
            let mut call = scripts::call(&scripts::TRIM, &trim.shard.key);
            call.arg(exact(trim.shard.incarnation.0)?).arg(exact(trim.version.0)?);
            call.arg(trim.keep).arg(trim.retention_ms);
            let mut items = ReplyList::of(self.redis.run(ConnectionKind::Write, &call).await?.value)?;
            Ok(Trimmed { removed: items.take()?, more: items.flag()? })
        })
        .await
    }

    /// Deletes the shard, and leaves a tombstone for [`rsc_protocol::limits::PRODUCER_MEMORY_MS`]. That of a removed shard
    /// that has marks lasts for [`rsc_protocol::limits::MARK_MEMORY_MS`].
    pub async fn delete(&self, delete: &Delete) -> Result<Deleted, Error> {
        // Nothing checks a deleted shard again, so one that a failover brought back would stay for ever.
        let deletion = async {
            let mut call = scripts::call(&scripts::DELETE, &delete.shard.key);
            call.arg(&*delete.cluster).arg(exact(delete.shard.incarnation.0)?);
            call.arg(exact(delete.version.0)?).arg(delete.only_if_empty);
            match self.redis.run(ConnectionKind::Control, &call).await?.decode::<String>()?.as_str() {
                "done" => {
                    self.purge_dead_letters(&delete.shard.key, &delete.cluster).await.map(|()| Deleted::Done)
                }
                "not-empty" => Ok(Deleted::NotEmpty),
                "stale" => Ok(Deleted::Stale),
                _ => Err(malformed("the answer to a deletion")),
            }
        };
        on_shard(&delete.shard.key, self.with_failover_check(&delete.shard.key, deletion)).await
    }
}

fn encode(spec: &ShardSpec, names_held: bool) -> Result<ScriptCall<'static>, Error> {
    let gate = match spec.gate {
        Gate::Open => "open",
        Gate::Sealed => "sealed",
        Gate::Closed => "closed",
    };
    let overflow = match spec.overflow {
        Overflow::PushBack => "push-back",
        Overflow::DropOldest => "drop-oldest",
    };
    let cuts: String = spec.cuts.iter().map(|(generation, id)| format!("{generation}={id} ")).collect();
    let highest_cut = spec.cuts.iter().map(|&(_, id)| id).max().unwrap_or_default();

    let (key, guard) = (&spec.shard.key, guard_key(&spec.shard.key));
    let held =
        Vec::from_iter(spec.groups.iter().filter(|_| names_held).map(|it| held_key(key, it.incarnation)));
    let keys = [key.as_str(), &guard].into_iter().chain(held.iter().map(String::as_str));
    let mut call = scripts::SYNC.call(&Vec::from_iter(keys));
    call.arg(&*spec.cluster).arg(exact(spec.shard.incarnation.0)?).arg(exact(spec.version.0)?);
    call.arg(spec.fresh).arg(exact(spec.generation.0)?).arg(gate).arg(cuts).arg(highest_cut.to_string());
    call.arg(spec.max_len).arg(overflow);
    match &spec.delta {
        Some(delta) => call.arg(exact(delta.base.0)?).arg(delta.after.to_string()).arg(words(&delta.removed)),
        None => call.arg(&["", "", ""]),
    };
    call.arg(match spec.format {
        StreamFormat::Plain => "plain",
        StreamFormat::Packed => "packed",
    });
    call.arg(match spec.layout {
        GuardLayout::V1 => 1,
        GuardLayout::V2 => 2,
    });
    for group in &spec.groups {
        call.arg(group.name.as_str()).arg(exact(group.incarnation.0)?);
        let mut epochs = exact(group.epoch.0)?.to_string();
        for (keys, epoch) in &group.slices {
            epochs += &format!(" {keys}={}", exact(epoch.0)?);
        }
        call.arg(epochs).arg(group.rewind);
        match group.reset {
            None => call.arg(0).arg("$"),
            Some((version, Reset::Latest)) => call.arg(exact(version.0)?).arg("$"),
            Some((version, Reset::After(id))) => call.arg(exact(version.0)?).arg(id.to_string()),
        };
    }
    Ok(call)
}

/// A script gets a list as one argument, which costs Redis less than one for each name.
fn words(names: &[GroupName]) -> String {
    Vec::from_iter(names.iter().map(GroupName::as_str)).join(" ")
}

fn view(mut items: ReplyList, removed: &[GroupName]) -> Result<ShardView, Error> {
    let mut view = ShardView {
        version: Version(items.take()?),
        generation: Generation(items.take()?),
        gate: match items.take::<String>()?.as_str() {
            "open" => Gate::Open,
            "sealed" => Gate::Sealed,
            "closed" => Gate::Closed,
            _ => return Err(malformed("a gate")),
        },
        cut: items.optional()?,
        length: items.take()?,
        entries_added: items.take()?,
        first: items.optional()?,
        last: items.take()?,
        loss_reports: items.take()?,
        arrivals: items.take()?,
        groups: items.list()?.each(|groups| group_view(groups.list()?))?,
        has_batches: items.flag()?,
        producers: items.take()?,
        partial: None,
    };
    if items.flag()? {
        view.partial = Some(Partial { first_new: items.optional()?, removed: removed.to_vec() });
    }
    view.groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(view)
}

fn group_view(mut items: ReplyList) -> Result<GroupView, Error> {
    let mut group = GroupView {
        name: items.take()?,
        incarnation: Incarnation(items.take()?),
        epoch: GrantEpoch(items.take()?),
        position: items.take()?,
        next_unread: items.optional()?,
        pending: items.take()?,
        holders: items.list()?.each(|holders| {
            let mut holder = holders.list()?;
            Ok((holder.take()?, holder.take()?))
        })?,
        lag: items.optional()?,
        dead_letters: items.take()?,
        slices: Vec::new(),
        held: HeldTotals::default(),
        outputs: None,
    };
    if items.is_empty() {
        return Ok(group);
    }
    group.slices = items.list()?.each(|slices| {
        let mut slice = slices.list()?;
        Ok(SliceView { keys: slice.take()?, epoch: GrantEpoch(slice.take()?), position: slice.take()? })
    })?;
    if let Some(mut held) = Some(items.list()?).filter(|held| !held.is_empty()) {
        group.held = HeldTotals {
            keys: held.take()?,
            records: held.take()?,
            bytes: held.take()?,
            has_keyless: held.flag()?,
        };
    }
    group.outputs = items.optional()?;
    Ok(group)
}
