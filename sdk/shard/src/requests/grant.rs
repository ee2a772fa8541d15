//! What the requests that carry a grant share: their first arguments, and how a denial is read.

use rsc_protocol::shard::{ConnectionId, Denied, Grant, GroupRef};
use rsc_protocol::{EntryId, Generation, GrantEpoch, GroupOrder, ShardIndex, Slice};
use rsc_redis::{ConnectionKind, Error, ErrorKind, Script, ScriptCall};

use crate::limits;
use crate::reply::{ReplyList, malformed};
use crate::scripts::{self, exact};
use crate::shards::Shards;

impl Shards {
    /// Repeats a script that works through a long pending list in bounded steps, so that Redis serves
    /// others in between.
    pub(super) async fn run_to_end(
        &self,
        kind: ConnectionKind,
        call: &ScriptCall<'_>,
    ) -> Result<Result<(ReplyList, ConnectionId), Denied>, Error> {
        for round in 0..limits::PENDING_ROUNDS {
            let reply = self.redis.run(kind, call).await;
            let reply = reply.map_err(|error| if round > 0 { error.after_sending() } else { error })?;
            let mut items = ReplyList::of(reply.value)?;
            let status: String = items.take()?;
            if status != "more" {
                return Ok(denial(&status)?.map_or(Ok((items, reply.connection_id)), Err));
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "a very long pending list is not cleared yet").after_sending())
    }
}

/// The grant that the coordinator uses: its incarnations are checked, but it has the highest epoch, so nothing fences
/// it. No script reads its generation or its shard's index.
pub(super) fn unfenced_grant(of: &GroupRef) -> Grant {
    Grant {
        shard: of.shard.clone(),
        group: of.group.clone(),
        group_incarnation: of.incarnation,
        generation: Generation::default(),
        epoch: GrantEpoch(limits::MAX_COUNTER),
        order: GroupOrder::Shard,
        slice: Slice::whole(ShardIndex(0)),
    }
}

pub(super) fn grant_call(script: &'static Script, grant: &Grant) -> Result<ScriptCall<'static>, Error> {
    with_grant(scripts::call(script, &grant.shard.key), grant)
}

pub(super) fn with_grant(mut call: ScriptCall<'static>, grant: &Grant) -> Result<ScriptCall<'static>, Error> {
    call.arg(exact(grant.shard.incarnation.0)?).arg(grant.group.as_str());
    call.arg(exact(grant.group_incarnation.0)?);
    let epoch = exact(grant.epoch.0)?;
    match grant.order {
        GroupOrder::Key => call.arg(format!("{epoch} {}", grant.slice.keys)),
        _ if grant.slice.is_whole() => call.arg(epoch),
        _ => return Err(Error::new(ErrorKind::Invalid, "only a group ordered by key reads part of a shard")),
    };
    Ok(call)
}

pub(super) fn ids_text(ids: &[EntryId]) -> String {
    Vec::from_iter(ids.iter().map(EntryId::to_string)).join(" ")
}

pub(super) fn denial(status: &str) -> Result<Option<Denied>, Error> {
    match status {
        "ok" => Ok(None),
        "fenced" => Ok(Some(Denied::Fenced)),
        "unclaimed" => Ok(Some(Denied::Unclaimed)),
        "no-guard" => Ok(Some(Denied::NoGuard)),
        "gone" => Ok(Some(Denied::Gone)),
        _ => Err(malformed("the answer to a grant")),
    }
}
