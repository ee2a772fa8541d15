//! The members of a new group that is ordered by key, each with connections of its own.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use rsc::api::Create;
use rsc::{Client, GroupOrder};
use rsc_testkit::retry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::work::Ledger;
use crate::environment::{Environment, with_shards};

const GROUP: &str = "bench";

pub(super) struct Members<'a> {
    env: &'a Environment,
    pub(super) stream: String,
    ledger: Arc<Ledger>,
    /// Those that have yet to join.
    waiting: Vec<Client>,
    tasks: JoinSet<Result<()>>,
    stop: CancellationToken,
}

impl<'a> Members<'a> {
    /// Creates a stream with the group, and connects the members.
    pub(super) async fn new(
        env: &'a Environment,
        shards: u32,
        members: usize,
        ledger: &Arc<Ledger>,
    ) -> Result<Self> {
        let options = Create { order: Some(GroupOrder::Key), max_len: Some(1 << 32), ..with_shards(shards) };
        let stream = env.create_stream(GROUP, options).await?;
        let order = env.client.admin().group(&stream, GROUP).await?.order;
        ensure!(order == GroupOrder::Key, "the coordinator did not order the group by key; is it older?");
        let waiting = try_join_all((0..members).map(|_| env.connect())).await?;
        let (ledger, tasks, stop) = (ledger.clone(), JoinSet::new(), CancellationToken::new());
        Ok(Self { env, stream, ledger, waiting, tasks, stop })
    }

    /// Starts `count` more of them.
    pub(super) fn join(&mut self, count: usize, parallelism: usize) {
        for client in self.waiting.drain(..count) {
            let (ledger, stop) = (self.ledger.clone(), self.stop.clone().cancelled_owned());
            let consumer = client.consumer(&self.stream, GROUP).parallelism(parallelism).shutdown_on(stop);
            self.tasks.spawn(consumer.run(move |message| ledger.clone().handle(message)).err_into());
        }
    }

    /// Waits until each member that has joined holds something.
    pub(super) async fn until_assigned(&self) -> Result<()> {
        retry("each member to get its share", || async {
            let held = self.env.client.admin().group(&self.stream, GROUP).await?.current_assignment_summary;
            let holders = held.values().filter(|&&count| count > 0).count();
            ensure!(holders == self.tasks.len(), "{holders} have one");
            Ok(())
        })
        .await
    }

    /// Returns what [`Ledger::all`] does. Then the members leave, and the group must have nothing left but the failing keys.
    pub(super) async fn finish(mut self) -> Result<Vec<(usize, Instant)>> {
        tokio::select! {
            done = self.ledger.all() => drop(done?),
            Some(ended) = self.tasks.join_next() => ended?.and_then(|()| bail!("a member ended early"))?,
        }
        let (admin, (keys, records)) = (self.env.client.admin(), self.ledger.failing());
        retry("the group to hold the failing keys, and to have nothing else left", || async {
            let seen = admin.group_shards(&self.stream, GROUP).await?;
            let held = seen.shards.iter().filter_map(|shard| shard.held);
            let held = held.fold((0, 0), |sum, it| (sum.0 + it.keys, sum.1 + it.records));
            let lag = seen.total_lag;
            ensure!(
                (held, lag) == ((keys, records), Some(records)),
                "it holds {held:?}, with the lag {lag:?}"
            );
            Ok(())
        })
        .await?;
        self.stop.cancel();
        while let Some(ended) = self.tasks.join_next().await {
            ended??;
        }
        self.env.clear().await?;
        // A repeat may have come after the last record.
        self.ledger.all().await
    }
}
