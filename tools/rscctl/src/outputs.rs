//! The outputs that a stage has committed and not yet stored in their streams, which a deletion would lose.

use rsc::api::GroupShards;
use rsc::{Admin, GroupName, StreamName};

use crate::terminal::count;

/// In the shards that answered. `None` for a group that has never committed an output.
pub(crate) fn waiting(view: &GroupShards) -> Option<u64> {
    view.shards.iter().filter_map(|shard| shard.waiting_outputs).reduce(u64::saturating_add)
}

/// What deleting a group, or with none its stream, does to outputs that wait. It ends a sentence that names the deletion.
pub(crate) async fn loss(
    admin: &Admin,
    stream: &StreamName,
    group: Option<&GroupName>,
) -> rsc::Result<String> {
    let outputs = match group {
        Some(group) => waiting(&admin.group_shards(stream.as_str(), group.as_str()).await?).unwrap_or(0),
        None => {
            let groups = admin.stream_detail(stream.as_str(), 0).await?.stream.groups;
            groups.iter().filter_map(|group| group.waiting_outputs).sum()
        }
    };
    Ok(match outputs {
        0 => String::new(),
        _ => format!(", and lose {} that no stream has yet", count(outputs, "waiting output")),
    })
}
