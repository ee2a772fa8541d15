//! Concurrent creates, deletes and reads of streams and groups. At the end every name is read once more, so a
//! change that a crash lost shows however old it is.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::Result;
use rsc::api::Create;
use rsc_testkit::retry;

use super::workload::{Workload, ensure_created};
use crate::check::durable_metadata;
use crate::client::metadata::{REGISTRY, perform};
use crate::history::{Call, Kind, Reply, Role};
use crate::world::World;

pub(super) const WORKLOAD: Workload = Workload {
    name: "metadata",
    about: "concurrent creates, deletes and reads of streams and groups, aimed at every node",
    has_records: false,
    start: |world| Box::pin(start(world)),
    is_enough: |history| durable_metadata::has_enough_work(&history.events),
    finish: Some(|world| Box::pin(read_all(world))),
};

async fn start(world: &World) -> Result<()> {
    let options = Create { initial_shard_count: Some(1), ..Create::default() };
    ensure_created(REGISTRY, || world.admin().create_stream(REGISTRY, options.clone())).await?;
    world.start_client("operator", Role::Metadata).await.map(drop)
}

async fn read_all(world: &World) -> Result<()> {
    let names = BTreeSet::from_iter(world.history()?.events.iter().filter_map(|event| match event.kind {
        Kind::Call { name, .. } => Some(name),
        _ => None,
    }));
    let ops = Cell::new(0);
    for (name, (node, admin)) in names.into_iter().zip((1..).zip(world.node_admins()).cycle()) {
        retry("the last read of a name", || async {
            match perform(&world.journal, admin, Some(node), ops.replace(ops.get() + 1), name, Call::Read)
                .await
            {
                Reply::Unknown(cause) => Err(cause),
                _ => Ok(()),
            }
        })
        .await?;
    }
    Ok(())
}
