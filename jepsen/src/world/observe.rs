//! What the harness sees: the history so far, the machine's pulse, the coordinators' view and Redis's contents.

use std::cell::Ref;
use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use rsc::api::{GroupShard, GroupState};
use rsc_testkit::retry;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use super::World;
use crate::bounds::{ASK, LONGEST_WAIT, PAGE, POLL, PULSE, PULSE_SLACK, PULSE_STREAK};
use crate::check::convergence;
use crate::check::facts::Facts;
use crate::client;
use crate::history::{Event, GroupView, Place, Tail, View, What, now};

/// The history so far.
pub(crate) struct Log {
    tail: Tail,
    pub(crate) events: Vec<Event>,
    pub(crate) facts: Facts,
}

impl Log {
    pub(super) fn follow(journal: &Path) -> Result<Self> {
        Ok(Self { tail: Tail::open(journal)?, events: Vec::new(), facts: Facts::default() })
    }
}

impl World {
    /// Everything recorded up to now. Do not keep it across an await.
    pub(crate) fn log(&self) -> Result<Ref<'_, Log>> {
        {
            let Log { tail, events, facts } = &mut *self.log.borrow_mut();
            for event in tail.read()? {
                facts.add(&event);
                events.push(event);
            }
        }
        Ok(self.log.borrow())
    }

    /// Waits until the history meets `condition`.
    pub(crate) async fn until(&self, what: &str, condition: impl Fn(&Log) -> bool) -> Result<()> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while !condition(&*self.log()?) {
            ensure!(Instant::now() < deadline, "gave up waiting for {what}");
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Like [`Self::until`], but gives up after so many pulses.
    pub(crate) async fn within(
        &self,
        pulses: usize,
        what: &str,
        condition: impl Fn(&Log) -> bool,
    ) -> Result<()> {
        let last = self.log()?.facts.pulses.len() + pulses;
        self.until(what, |log| condition(log) || log.facts.pulses.len() >= last).await?;
        ensure!(condition(&self.log.borrow()), "gave up waiting for {what}");
        Ok(())
    }

    /// Until the next heal, pulses do not wait for this Redis node.
    pub(crate) fn pulse_without(&self, node: usize) {
        self.unheard.set(Some(node));
    }

    /// Records a pulse for as long as timers fire on time, and Redis and the disk answer at once.
    pub(crate) async fn pulse(&self) -> Result<Infallible> {
        let mut connections = Vec::from_iter(self.redis.nodes().iter().map(|node| (node, None)));
        let mut disk = File::create(self.sandbox.path().join("pulse")).await?;
        let mut streak = 0;
        loop {
            let began = Instant::now();
            sleep(PULSE).await;
            let heard =
                connections.iter_mut().enumerate().filter(|(node, _)| self.unheard.get() != Some(*node));
            let pings = try_join_all(heard.map(async |(_, (node, kept))| {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => node.connection().await?,
                };
                redis::cmd("PING").exec_async(&mut connection).await?;
                *kept = Some(connection);
                anyhow::Ok(())
            }));
            let answered = matches!(timeout(ASK, pings).await, Ok(Ok(_)));
            disk.write_all(b".").await?;
            disk.sync_data().await?;
            streak = if answered && began.elapsed() < PULSE + PULSE_SLACK { streak + 1 } else { 0 };
            if streak >= PULSE_STREAK {
                self.journal.record(What::Pulse);
            }
            // Reading in small steps keeps this thread responsive.
            self.log()?;
        }
    }

    async fn look(&self, draining: bool) -> Result<View> {
        let groups = {
            let facts = &self.log()?.facts;
            Vec::from_iter(
                facts.groups.iter().map(|it| (facts.streams[it.stream].name.clone(), it.name.clone())),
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
                    let owner = |shard: &GroupShard| client::process_of(shard.owner.as_ref()?.as_str());
                    let owners = HashMap::<_, _>::from_iter(
                        seen.shards.iter().map(|it| (it.shard_index.0, owner(it))),
                    );
                    view.groups.push(GroupView {
                        stream,
                        name,
                        generation: seen.group.generation.0,
                        resharding: seen.group.active_migration.is_some(),
                        stable: seen.group.state == GroupState::Stable,
                        owners: (0..seen.group.shard_count).map(|shard| *owners.get(&shard)?).collect(),
                        lag: seen.total_lag,
                    });
                }
                Err(error) => view.errors.push(format!("{stream}/{name}: {error}")),
            }
        }
        Ok(view)
    }

    /// Waits until the healed cluster is at rest, and with `draining` until it has nothing left to read.
    pub(crate) async fn settle(&self, draining: bool) -> Result<View> {
        let (since, deadline) = (now(), Instant::now() + LONGEST_WAIT);
        loop {
            self.account_for_all()?;
            let view = self.look(draining).await?;
            let unrest = |at| anyhow::Ok(convergence::unrest(&self.log()?.facts, &view, since, at));
            let hopeless =
                Instant::now() >= deadline || convergence::is_stuck(&self.log()?.facts, since, now());
            if unrest(now())?.is_empty() || hopeless {
                // The checker judges the moment of the record, so that is the one that must be at rest.
                let at = self.journal.record(What::Settled { since, view: Box::new(view.clone()) });
                match unrest(at)? {
                    problems if problems.is_empty() => return Ok(view),
                    problems if hopeless => {
                        bail!("the cluster did not come to rest: {}", problems.join("; "))
                    }
                    _ => {}
                }
            }
            sleep(POLL).await;
        }
    }

    /// Records every entry that Redis holds of a stream, in removed shards too.
    pub(crate) async fn list(&self, number: u32, stream: &str, group: &str) -> Result<()> {
        let shards = retry("the stream's shards", || self.admin().group_shards(stream, group)).await?.shards;
        for GroupShard { shard_index, stream_key, .. } in shards {
            let (key, count) = (stream_key.as_str(), PAGE.to_string());
            let node = &self.redis.nodes()[retry("its primary", || self.redis.primary_of(key)).await?];
            let mut from = String::from("-");
            loop {
                let page: Vec<(String, HashMap<String, Vec<u8>>)> =
                    node.call(&["XRANGE", key, &from, "+", "COUNT", &count]).await?;
                for (id, fields) in &page {
                    let place = Place(shard_index.0, id.parse().context("XRANGE")?);
                    let record = fields.get(rsc::PAYLOAD_FIELD).and_then(|it| client::payload::read(it));
                    self.journal.record(What::Found { stream: number, place, record });
                }
                let Some((last, _)) = page.last() else { break };
                from = format!("({last}");
            }
        }
        self.journal.record(What::Listed { stream: number });
        Ok(())
    }
}
