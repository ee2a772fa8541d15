//! Starts and describes reshards.

use jiff::Timestamp;
use rsc_core::{Answer, Op, Rejection, State};
use rsc_protocol::http::{Migration, Scale};
use rsc_protocol::{GroupName, SlotMap, StreamName};

use super::context::LeaderContext;
use super::redis;
use crate::error::Result;

/// Changes a stream's shard count. The group, if any, must exist.
pub(crate) struct Reshard {
    stream: StreamName,
    group: Option<GroupName>,
    body: Scale,
}

impl Reshard {
    /// Refuses bad input, which needs neither the leader nor Redis.
    pub(crate) fn new(stream: StreamName, group: Option<GroupName>, body: Scale) -> Result<Self> {
        Op::scale(stream.clone(), group.clone(), &body, SlotMap::single())?;
        Ok(Self { stream, group, body })
    }

    pub(crate) async fn run(&self, cx: &LeaderContext) -> Result<Answer> {
        let Self { stream, group, body } = self;
        // A wrong name is the error to report, also while Redis is down.
        cx.read_linearizable(|state| state.migrations(stream, group.as_ref())).await?;
        let slots = redis::topology(cx).await?.slots;
        let mut answer = cx.commit(Op::scale(stream.clone(), group.clone(), body, slots)?).await?;
        if let Answer::Scaled(scaled) = &mut answer {
            scaled.migrations = scaled.migrations.drain(..).map(dated).collect();
        }
        Ok(answer)
    }
}

pub(crate) fn get(
    state: &State,
    stream: &StreamName,
    group: Option<&GroupName>,
    id: &str,
) -> Result<Migration, Rejection> {
    state.migration(stream, group, id).map(dated)
}

/// A scale that changes nothing is answered with a placeholder reshard. That is not stored, so it gets the time now.
fn dated(mut reshard: Migration) -> Migration {
    if reshard.created_at == Timestamp::UNIX_EPOCH {
        reshard.created_at = Timestamp::now();
        reshard.updated_at = reshard.created_at;
    }
    reshard
}
