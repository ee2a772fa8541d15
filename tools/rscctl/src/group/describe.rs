//! `rscctl group describe`: a group's members, shards, slices and held keys, read from Redis now.

use anyhow::Result;
use rsc::api::{Group, GroupShards, HeldKey};
use rsc::{Admin, GroupOrder};
use serde_json::json;

use super::held;
use crate::args::GroupPath;
use crate::display::{
    duration, handover, held_counts, lag, member_load, order_warning, owner, reshard_summary, slice_status,
};
use crate::limits::SHOWN_HELD_KEYS;
use crate::outputs;
use crate::terminal::{self, Format, count, or_dash, word};

pub(super) async fn run(GroupPath { stream, group }: GroupPath, admin: &Admin, format: Format) -> Result<()> {
    let view = admin.group_shards(stream.as_str(), group.as_str()).await?;
    let mut held_keys = Vec::new();
    if held_counts(&view).keys > 0 {
        // The rest of the answer matters most while a shard is down.
        match held::read(admin, stream.as_str(), group.as_str(), None, SHOWN_HELD_KEYS).await {
            Ok(page) => held_keys = page.keys,
            Err(error) => terminal::note(format!("warning: cannot list the held keys: {error}")),
        }
    }
    let mut result = serde_json::to_value(&view.group)?;
    result["shards"] = json!(view.shards);
    result["totalLag"] = json!(view.total_lag);
    result["waitingOutputs"] = json!(outputs::waiting(&view));
    result["members"] = json!(view.members);
    result["usefulMembers"] = json!(view.useful_members);
    result["obstacles"] = json!(view.obstacles);
    result["unguardedMembers"] = json!(view.unguarded_members);
    result["heldKeys"] = json!(held_keys);
    format.show(&result, || {
        let warning = order_warning(&view.unguarded_members, view.unguarded_members.len());
        let parts = [
            Some(properties(&view)),
            warning.map(|warning| format!("Warning: {warning}.")),
            obstacles(&view),
            members(&view),
            Some(shards(&view)),
            slices(&view),
            held(&view, &held_keys),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
    })
}

pub(super) fn state(group: &Group) -> String {
    word(group.state) + if group.paused { ", paused" } else { "" }
}

fn properties(view: &GroupShards) -> String {
    let (group, held) = (&view.group, held_counts(view));
    let is_draining = group.order == GroupOrder::Shard && group.may_have_slices;
    let draining = if is_draining { ", once its slices have met and its held keys are done" } else { "" };
    let rows = [
        ("Group", group.consumer_group.to_string()),
        ("Stream", group.stream_prefix.to_string()),
        ("State", state(group)),
        ("Order", word(group.order) + draining),
        ("Generation", group.generation.to_string()),
        ("Reshard", or_dash(group.active_migration.as_ref().map(reshard_summary))),
        ("Member lease", duration(group.member_lease_ms)),
        ("Rebalance timeout", or_dash(group.rebalance_timeout_ms.map(duration))),
        ("Useful members", or_dash(view.useful_members)),
        ("Balance moves", group.balance_moves.to_string()),
        ("Lag", lag(view.total_lag)),
        ("Dead letters", lag(view.shards.iter().map(|shard| shard.dead_letters).sum())),
    ];
    let held = (held.keys > 0)
        .then(|| ("Held keys", format!("{}, with {}", held.keys, count(held.records, "record"))));
    let outputs = outputs::waiting(view).map(|outputs| ("Waiting outputs", outputs.to_string()));
    terminal::properties(rows.into_iter().chain(held).chain(outputs))
}

fn obstacles(view: &GroupShards) -> Option<String> {
    let lines = String::from_iter(view.obstacles.iter().map(|obstacle| format!("\n- {}", obstacle.message)));
    (!lines.is_empty()).then(|| format!("Held up by:{lines}"))
}

fn members(GroupShards { group, members, .. }: &GroupShards) -> Option<String> {
    let rows = members.iter().map(|member| {
        [
            member.member_id.to_string(),
            or_dash(group.current_assignment_summary.get(&member.member_id)),
            or_dash(group.target_assignment_summary.get(&member.member_id)),
            member_load(member.load_percent),
            if member.static_member { "yes" } else { "no" }.into(),
            or_dash(member.last_heard_ms_ago.map(|ms| format!("{}s ago", ms / 1000))),
        ]
    });
    let parts = if group.order == GroupOrder::Key { "SLICES" } else { "SHARDS" };
    let header = ["MEMBER", parts, "TARGET", "LOAD", "STATIC", "HEARD"];
    (!group.current_assignment_summary.is_empty()).then(|| terminal::table(header, rows))
}

fn shards(view: &GroupShards) -> String {
    let rows = view.shards.iter().map(|shard| {
        [
            shard.shard_index.to_string(),
            owner(shard),
            or_dash(shard.position),
            lag(shard.lag),
            or_dash(shard.length),
        ]
    });
    terminal::table(["SHARD", "OWNER", "POSITION", "LAG", "LENGTH"], rows)
}

fn slices(view: &GroupShards) -> Option<String> {
    let slices = view.shards.iter().flat_map(|shard| shard.slices.iter().map(|it| (shard.shard_index, it)));
    let rows = Vec::from_iter(slices.map(|(shard, slice)| {
        [
            format!("{shard}/{}", slice.keys),
            handover(&slice.owner, &slice.target_owner),
            or_dash(slice.position),
            slice_status(slice),
        ]
    }));
    (!rows.is_empty()).then(|| terminal::table(["SLICE", "OWNER", "POSITION", "LOAD"], rows))
}

fn held(view: &GroupShards, shown: &[HeldKey]) -> Option<String> {
    let Group { stream_prefix: stream, consumer_group: group, .. } = &view.group;
    let rest = match held_counts(view).keys.saturating_sub(shown.len() as u64) {
        0 => String::new(),
        more => {
            format!("\nand {}, which `rscctl group held {stream} {group}` lists", count(more, "more key"))
        }
    };
    (!shown.is_empty()).then(|| format!("Held keys:\n{}{rest}", held::table(shown)))
}
