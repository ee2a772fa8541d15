//! What the harness observes: the history so far, the ticks and the coordinators' view.

use std::cell::Ref;
use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::{Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use rsc::api::{GroupShard, GroupState};
use rsc::{GroupOrder, MemberId};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use super::World;
use super::live_history::LiveHistory;
use crate::check::convergence;
use crate::check::index::Index;
use crate::check::model::Record;
use crate::client;
use crate::history::{GroupView, Kind, RecordId, Time, View, now};
use crate::limits::{
    ADMIN_TIMEOUT, FLOW_TICKS, LONGEST_WAIT, POLL, PROGRESS_TICKS, SHARDS_PER_POLL, TICK, TICK_SLACK,
    TICK_STREAK,
};

impl World {
    /// Everything recorded up to now. Do not keep it across an await.
    pub(crate) fn history(&self) -> Result<Ref<'_, LiveHistory>> {
        {
            let LiveHistory { tail, events, index } = &mut *self.history.borrow_mut();
            for event in tail.read()? {
                index.add(&event);
                events.push(event);
            }
        }
        Ok(self.history.borrow())
    }

    /// Waits until the history meets `condition`.
    pub(crate) async fn until(&self, what: &str, condition: impl Fn(&LiveHistory) -> bool) -> Result<()> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while !condition(&*self.history()?) {
            ensure!(Instant::now() < deadline, "gave up waiting for {what}");
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Like [`Self::until`], but gives up after so many ticks.
    pub(crate) async fn within(
        &self,
        ticks: usize,
        what: &str,
        condition: impl Fn(&LiveHistory) -> bool,
    ) -> Result<()> {
        let last = self.history()?.index.ticks.len() + ticks;
        self.until(what, |history| condition(history) || history.index.ticks.len() >= last).await?;
        ensure!(condition(&self.history.borrow()), "gave up waiting for {what}");
        Ok(())
    }

    /// Waits until every group has handled every record that was stored before `since`.
    pub(crate) async fn catch_up(&self, since: Time) -> Result<()> {
        let is_handled = |index: &Index, id: RecordId, record: &Record| {
            let mut groups = index.stream_of(id).into_iter().flat_map(|stream| index.groups_of(stream));
            // What an earlier loss took will never be read.
            groups.all(|group| record.first_done(group).is_some()) || index.was_exposed(id)
        };
        let open = {
            let index = &self.history()?.index;
            let open = index.records.iter().filter(|(id, it)| !is_handled(index, **id, it));
            Vec::from_iter(open.map(|(id, _)| *id))
        };
        let caught_up = |LiveHistory { index, .. }: &LiveHistory| {
            let records = open.iter().map(|id| (*id, &index.records[id]));
            let mut old = records.filter(|(_, it)| it.stored.is_some_and(|(when, _)| when.at < since));
            old.all(|(id, it)| is_handled(index, id, it))
        };
        self.within(FLOW_TICKS, "every group to catch up", caught_up).await
    }

    /// Until the next heal, ticks do not wait for this Redis node.
    pub(crate) fn tick_without(&self, node: usize) {
        self.tick_exempt.set(Some(node));
    }

    /// Records a tick for as long as timers fire on time, and Redis and the disk answer at once.
    pub(crate) async fn record_ticks(&self) -> Result<Infallible> {
        let mut connections = Vec::from_iter(self.redis.nodes().iter().map(|node| (node, None)));
        let mut disk = File::create(self.sandbox.path().join("tick")).await?;
        let mut streak = 0;
        loop {
            let began = Instant::now();
            sleep(TICK).await;
            let heard =
                connections.iter_mut().enumerate().filter(|(node, _)| self.tick_exempt.get() != Some(*node));
            let pings = try_join_all(heard.map(async |(_, (node, kept))| {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => node.connection().await?,
                };
                redis::cmd("PING").exec_async(&mut connection).await?;
                *kept = Some(connection);
                anyhow::Ok(())
            }));
            let answered = matches!(timeout(ADMIN_TIMEOUT, pings).await, Ok(Ok(_)));
            disk.write_all(b".").await?;
            disk.sync_data().await?;
            streak = if answered && began.elapsed() < TICK + TICK_SLACK { streak + 1 } else { 0 };
            if streak >= TICK_STREAK {
                self.journal.record(Kind::Tick);
            }
            // Reading in small steps keeps this thread responsive.
            self.history()?;
        }
    }

    async fn fetch_view(&self, draining: bool) -> Result<View> {
        let groups = {
            let index = &self.history()?.index;
            Vec::from_iter(
                index.groups.iter().map(|it| (index.streams[it.stream].name.clone(), it.name.clone())),
            )
        };
        let mut view = View { draining, ..View::default() };
        for cluster in join_all(self.node_admins().iter().map(|admin| admin.cluster())).await {
            view.leaders.push(cluster.ok().and_then(|cluster| cluster.leader_id));
        }
        match self.admin().health().await {
            Ok(health) => view.losses = health.loss_count,
            Err(error) => view.errors.push(format!("health: {error}")),
        }
        let answers =
            join_all(groups.iter().map(|(stream, name)| self.admin().group_shards(stream, name))).await;
        for ((stream, name), answer) in groups.into_iter().zip(answers) {
            match answer {
                Ok(seen) => {
                    let owner = |member: &Option<MemberId>| client::process_of(member.as_ref()?.as_str());
                    let owners = HashMap::<_, _>::from_iter(
                        seen.shards.iter().map(|it| (it.shard_index.0, owner(&it.owner))),
                    );
                    let published = seen.shards.iter().filter(|it| it.shard_index.0 < seen.group.shard_count);
                    let slices = published.flat_map(|GroupShard { shard_index, slices, .. }| {
                        slices.iter().map(|it| (shard_index.0, it.keys, owner(&it.owner)))
                    });
                    view.groups.push(GroupView {
                        stream,
                        name,
                        generation: seen.group.generation.0,
                        resharding: seen.group.active_migration.is_some(),
                        stable: seen.group.state == GroupState::Stable,
                        owners: (0..seen.group.shard_count).map(|shard| *owners.get(&shard)?).collect(),
                        lag: seen.total_lag,
                        slices: (seen.group.order == GroupOrder::Key).then(|| slices.collect()),
                        may_have_slices: seen.group.may_have_slices,
                        waiting_outputs: seen.shards.iter().filter_map(|it| it.waiting_outputs).sum(),
                    });
                }
                Err(error) => view.errors.push(format!("{stream}/{name}: {error}")),
            }
        }
        Ok(view)
    }

    /// Waits until the healed cluster has converged, and with `draining` until it has nothing left to read.
    pub(crate) async fn settle(&self, draining: bool) -> Result<View> {
        let (since, deadline) = (now(), Instant::now() + LONGEST_WAIT);
        let mut next_search = 0;
        loop {
            self.record_crashes()?;
            let view = self.fetch_view(draining).await?;
            let problems_at =
                |at| anyhow::Ok(convergence::unconverged(&self.history()?.index, &view, since, at));
            let mut given_up = Instant::now() >= deadline;
            let ticks = self.history()?.index.ticks.len();
            if ticks >= next_search {
                next_search = ticks + PROGRESS_TICKS;
                given_up |= convergence::is_stuck(&self.history()?.index, since, now());
            }
            if problems_at(now())?.is_empty() || given_up {
                // The checker judges the state at the time of this event, so test it again for that time.
                let at = self.journal.record(Kind::Settled { since, view: Box::new(view.clone()) });
                match problems_at(at)? {
                    problems if problems.is_empty() => return Ok(view),
                    problems if given_up => {
                        bail!("the cluster did not come to rest: {}", problems.join("; "))
                    }
                    _ => {}
                }
            }
            sleep(POLL * self.load().shards.div_ceil(SHARDS_PER_POLL)).await;
        }
    }
}
