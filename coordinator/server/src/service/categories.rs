//! Creates and describes the event store's categories.

use rsc_core::{Deployment, Op, State};
use rsc_protocol::StreamName;
use rsc_protocol::http::{Categories, Category, Create};
use tokio::time::timeout_at;

use super::caller::Caller;
use super::context::LeaderContext;
use super::{durability, redis};
use crate::error::{Error, Result};

/// The categories that the caller may read.
pub(crate) fn list(state: &State, caller: &Caller) -> Categories {
    let mut list = state.categories();
    list.categories.retain(|category| caller.may_read(&category.name));
    list
}

/// Refuses bad input, which needs neither the leader nor Redis.
pub(crate) fn validate(name: &StreamName, body: &Create) -> Result<()> {
    Op::create_category(name.clone(), body, Deployment::default())?;
    Ok(())
}

/// Creates the feed and then the buckets. A repeat finishes a category that lacks its buckets.
pub(crate) async fn create(cx: &LeaderContext, name: &StreamName, body: &Create) -> Result<Category> {
    let is_new = cx.read_linearizable(|state| Ok(state.stream(name).is_err())).await?;
    let topology = redis::topology(cx).await?;
    if is_new && body.allow_no_aof != Some(true) {
        durability::check_fit_for_events(&topology.primaries)?;
    }
    cx.commit(Op::create_category(name.clone(), body, redis::deployment(&topology, is_new)?)?).await?;
    if let Some(category) = cx.read_stale(|state| Ok(state.unfinished_category(name)))? {
        provision(cx, &category).await?;
        let feed = category.feed.incarnation;
        cx.commit(Op::ConfirmCategory { stream: name.clone(), feed }).await?;
    }
    let mut category = cx.read_stale(|state| state.category(name))?;
    category.durability = Some(durability::describe(&topology.primaries, category.feed.replicas()));
    Ok(category)
}

async fn provision(cx: &LeaderContext, category: &Category) -> Result<()> {
    let cluster = cx.coordinator.cluster_id().ok_or_else(Error::no_quorum)?;
    let cause =
        match timeout_at(cx.deadline, cx.coordinator.shards.provision_buckets(cluster, category)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "Redis did not answer in time".into(),
        };
    let name = &category.name;
    Err(Error::redis(format!("category `{name}` lacks its buckets: {cause}; create it again to finish it")))
}

/// With `audit`, it first checks the buckets for lost commits.
pub(crate) async fn get(cx: &LeaderContext, name: &StreamName, audit: bool) -> Result<Category> {
    let category = cx.read_linearizable(|state| state.category(name)).await?;
    if !audit {
        return Ok(category);
    }
    redis::in_time(cx, cx.leadership.audit_category(name)).await??;
    cx.read_stale(|state| state.category(name))
}
