//! Changes a group's order while its members run. The proof is a record under a grant that came after the change.

use anyhow::{Context, Result};
use rsc::GroupOrder;
use rsc::api::UpdateGroup;

use super::attempt::Attempt;
use super::fault::faults;
use crate::check::model::GroupId;
use crate::history::{Kind, now};
use crate::limits::MIXED_PROOF_TIMEOUT;
use crate::workloads::keys;
use crate::world::World;

faults! {
    /// changes a group's order from shard to key or back, beside each other fault
    "change-order": Throughout, needs [Records] => |attempt| change_order(attempt);
}

fn names(world: &World, group: GroupId) -> Result<(String, String)> {
    let index = &world.history()?.index;
    Ok((index.streams[index.groups[group].stream].name.clone(), index.groups[group].name.clone()))
}

async fn order_of(world: &World, group: GroupId) -> Result<GroupOrder> {
    let (stream, name) = names(world, group)?;
    Ok(world.admin().group(&stream, &name).await?.order)
}

async fn set_order(world: &World, group: GroupId, order: GroupOrder) -> Result<()> {
    let (stream, name) = names(world, group)?;
    world.journal.record(Kind::Ordered { group, by_key: order == GroupOrder::Key });
    let update = UpdateGroup { order: Some(order), ..UpdateGroup::default() };
    Ok(world.admin().update_group(&stream, &name, &update).await.map(drop)?)
}

/// Makes sure that the group of the workload `keys` is ordered by key. Returns it once the cluster is at rest.
pub(super) async fn order_by_key(attempt: &Attempt<'_>) -> Result<GroupId> {
    let world = attempt.world;
    let group =
        world.history()?.index.group_id(keys::STREAM, keys::GROUP).context("there is no such group")?;
    attempt.prove(async || set_order(world, group, GroupOrder::Key).await).await?;
    world.settle(false).await.map(|_| group)
}

async fn change_order(mut attempt: Attempt<'_>) -> Result<String> {
    // Another fault may have stopped the members, which must not hold the schedule back.
    attempt.proof_timeout = MIXED_PROOF_TIMEOUT;
    let world = attempt.world;
    let (groups, of_keys) = {
        let index = &world.history()?.index;
        (index.groups.len(), index.group_id(keys::STREAM, keys::GROUP))
    };
    // The group of the workload `keys` goes back at the next chance, so that most faults meet its slices.
    let group = match of_keys {
        Some(group) if order_of(world, group).await? == GroupOrder::Shard => group,
        _ => attempt.one_of((0..groups).collect())?,
    };
    let (order, word) = match order_of(world, group).await? {
        GroupOrder::Shard => (GroupOrder::Key, "key"),
        GroupOrder::Key => (GroupOrder::Shard, "shard"),
    };
    let since = now();
    set_order(world, group, order).await?;
    attempt
        .prove(async || {
            let index = &world.history()?.index;
            let mut new =
                index.ownerships.iter().filter(|((of, ..), it)| *of == group && it.assigned.at > since);
            new.find_map(|(_, it)| it.first_delivery).context("no record came under a new grant")?;
            Ok(format!("{} is ordered by {word}", index.group_name(group)))
        })
        .await
}
