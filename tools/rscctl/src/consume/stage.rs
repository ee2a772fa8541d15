//! `rscctl consume --to`: makes the consumer a stage, which stores its outputs in another stream exactly once.
//!
//! Outputs are committed with their record's acknowledgement, and stored afterwards. So a run can end with some still
//! waiting, and then it says so.

use anyhow::{Context, Result, ensure};
use rsc::api::GroupShard;
use rsc::{Admin, GroupName, MemberId, Message, Record, StreamName};
use tokio::time::timeout;

use crate::limits::IDLE_PROBE;
use crate::terminal::count;

/// Refuses an output stream that could only be a mistake.
pub(super) async fn check(admin: &Admin, from: &StreamName, to: &StreamName) -> Result<()> {
    ensure!(
        from != to,
        "--to names the stream that is read, so every output would be read again, without end"
    );
    admin.routing(to.as_str()).await.context("cannot use the stream of --to").map(drop)
}

pub(super) fn copy<'a>(messages: impl IntoIterator<Item = &'a Message>, to: &StreamName) -> rsc::Result<()> {
    messages.into_iter().try_for_each(|message| message.emit_record(to.as_str(), message.record().clone()))
}

/// Emits each line of what a command `printed`, without its line end, under the message's key.
pub(super) fn emit_lines(message: &Message, printed: &[u8], to: &StreamName) -> rsc::Result<()> {
    printed.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| {
        let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
        message.emit_record(to.as_str(), Record { key: message.key().cloned(), ..Record::new(line.to_vec()) })
    })
}

/// What to say of the group's outputs that still wait after this member has left, with nobody else to store them.
pub(super) async fn left_waiting(
    admin: &Admin,
    (stream, group): (&StreamName, &GroupName),
    member: Option<&MemberId>,
) -> Result<Option<String>> {
    let next = format!("`rscctl group describe {stream} {group}`");
    let unknown = || format!("cannot tell whether outputs still wait to be stored; see {next}");
    let view = timeout(IDLE_PROBE, admin.group_shards(stream.as_str(), group.as_str())).await;
    let view = view.with_context(unknown)?.with_context(unknown)?;
    ensure!(view.shards.iter().all(|shard| shard.position.is_some()), unknown());
    // A static member keeps its shards after it has left.
    let is_other = |owner: &Option<MemberId>| owner.is_some() && owner.as_ref() != member;
    let is_left = |shard: &&GroupShard| {
        let mut owners =
            [&shard.target_owner].into_iter().chain(shard.slices.iter().map(|it| &it.target_owner));
        view.group.paused || !owners.any(is_other)
    };
    let waiting: u64 = view.shards.iter().filter(is_left).filter_map(|shard| shard.waiting_outputs).sum();
    Ok((waiting > 0).then(|| {
        format!(
            "the group has {} still waiting to be stored. None is lost: run a consumer of the group again, which \
             stores each once. See {next}",
            count(waiting, "output")
        )
    }))
}
