//! Creates and changes streams, and tells producers where to write.

use rsc_core::{Answer, Deployment, Op, State};
use rsc_protocol::http::{Create, ErrorCode, Routing, RoutingQuery, Streams, Update};
use rsc_protocol::shard::Inspected;
use rsc_protocol::{GroupName, MinReplicas, ShardIndex, StreamName};

use super::caller::Caller;
use super::context::LeaderContext;
use super::{durability, redis};
use crate::error::{Error, Result};

/// The streams that the caller may read.
pub(crate) fn list(state: &State, caller: &Caller) -> Streams {
    let mut list = state.streams();
    list.streams.retain(|stream| caller.may_read(&stream.stream_prefix));
    list
}

/// Creates a stream, or a group and its stream if that is new.
pub(crate) struct Creation {
    stream: StreamName,
    group: Option<GroupName>,
    body: Create,
}

impl Creation {
    /// Refuses bad input, which needs neither the leader nor Redis.
    pub(crate) fn new(stream: StreamName, group: Option<GroupName>, body: Create) -> Result<Self> {
        let creation = Self { stream, group, body };
        creation.op(Deployment::default()).map(|_| creation)
    }

    fn op(&self, redis: Deployment) -> Result<Op> {
        Ok(match &self.group {
            Some(group) => Op::create_group(self.stream.clone(), group.clone(), &self.body, redis),
            None => Op::create_stream(self.stream.clone(), &self.body, redis),
        }?)
    }

    pub(crate) async fn run(&self, cx: &LeaderContext) -> Result<Answer> {
        let Self { stream, group, body } = self;
        // A taken name is the error to report, also while Redis is down.
        let is_new = cx.read_linearizable(|state| {
            state.check_free(stream, group.as_ref(), cx.idempotency_key())?;
            Ok(state.stream(stream).is_err())
        });
        let (is_new, topology) = (is_new.await?, redis::topology(cx).await?);
        let deployment = redis::deployment(&topology, is_new)?;
        if let (Some(group), None) = (group, &body.start_from) {
            check_not_foreign(cx, stream, group).await?;
        }
        let mut created = cx.commit(self.op(deployment)?).await?;
        if let Answer::Stream(created) = &mut created
            && let Ok(routing) = cx.read_stale(|state| state.routing(stream, None))
        {
            created.durability = Some(durability::describe(&topology.primaries, routing.replicas()));
        }
        Ok(created)
    }
}

/// Refuses to move another program's Redis group to the end of the stream, past its unread records, by default.
async fn check_not_foreign(cx: &LeaderContext, stream: &StreamName, group: &GroupName) -> Result<()> {
    let first = cx.read_stale(|state| Ok(state.shards(stream).unwrap_or_default().into_iter().next()))?;
    let Some((_, shard)) = first else { return Ok(()) };
    let shards = &cx.coordinator.shards;
    // A key that is lost or of another type has no position to keep.
    let exists = async || {
        let exists = shards.has_group(&shard.key, group).await;
        exists.or_else(|error| if error.is_retryable() { Err(error) } else { Ok(false) })
    };
    let is_foreign = async {
        let is_ours =
            |found| matches!(found, Inspected::Found(view) if view.groups.iter().any(|it| it.name == *group));
        // The second check is for a group of ours that has just been deleted.
        Ok(exists().await? && !is_ours(shards.inspect_group(&shard, group).await?) && exists().await?)
    };
    if !redis::in_time(cx, is_foreign).await?.map_err(redis::failed)? {
        return Ok(());
    }
    let message = format!(
        "`{}` has a Redis group `{group}` that another program made, and this would skip its unread records; give \
         startFrom: `earliest` to read all that is kept, or `latest` to skip them",
        shard.key
    );
    Err(Error::new(ErrorCode::GroupAlreadyExists, message))
}

/// Makes `op`, the change of settings that `body` asks for, unless it raises `minReplicas` above what Redis can meet.
pub(crate) async fn update(cx: &LeaderContext, op: &Op, body: &Update) -> Result<Answer> {
    let old = cx.read_linearizable(|state| state.stream(op.stream())).await?.settings;
    let is_raised = |new: &MinReplicas| new.count > old.min_replicas || new.auto && !old.replicas().waits();
    if let Some(wanted) = body.replicas().filter(is_raised) {
        let primaries = redis::topology(cx).await?.primaries;
        if let Some(cause) = primaries.iter().find_map(|primary| primary.cannot_confirm(wanted)) {
            return Err(Error::invalid(format!("minReplicas {wanted} would fail sends: {cause}")));
        }
    }
    cx.commit(op.clone()).await
}

/// The published routing. `missing` are the shards that the caller could not find in Redis.
pub(crate) async fn routing(
    cx: &LeaderContext,
    names: (&StreamName, Option<&GroupName>),
    query: &RoutingQuery,
    missing: &[ShardIndex],
) -> Result<Routing> {
    cx.leadership.prioritize(names.0, missing)?;
    cx.leadership.routing(names, query, cx.hold_until, cx.deadline).await
}
