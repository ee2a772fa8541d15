//! The one path by which a write is confirmed, for streams, the toolkit and the event store.
//!
//! It gathers the facts, and [`rsc_protocol::replication`] decides.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join, join_all};
use rsc_protocol::MinReplicas;
use rsc_protocol::replication::{Confirmations, Unconfirmed, Witnesses};
use tokio::time::{Instant, timeout};

use super::config::Address;
use super::flusher::Flush;
use super::node::Lane;
use super::replicas::Summary;
use super::router::{Answer, Request, Via};
use super::routes::Routes;
use super::{Redis, Reply, ScriptCall};
use crate::{Error, ErrorKind, limits};

impl Redis {
    /// Runs a script that is safe to repeat, and waits until a switchover cannot lose it. A script that finds
    /// its work already done must still write, or there is nothing to wait for.
    pub async fn run_confirmed(&self, call: &ScriptCall<'_>, replicas: MinReplicas) -> Result<Reply, Error> {
        let (reply, confirmed) = self.run_replicated(call, replicas).await?;
        confirmed.map(|()| reply)
    }

    /// [`Self::run_confirmed`] for a script with some replies that need no confirmation.
    pub(crate) async fn run_replicated(
        &self,
        call: &ScriptCall<'_>,
        replicas: MinReplicas,
    ) -> Result<(Reply, Result<(), Error>), Error> {
        if !replicas.waits() {
            return Ok((self.run(Lane::Write, call).await?, Ok(())));
        }
        let answer = self.route(call.slot, Request::Script(call), Via::Replicas(replicas)).await?;
        let confirmed = self.confirm(&answer, replicas).await.and_then(|it| it.map_err(explain));
        let confirmed = confirmed.map_err(|error| error.after_sending().at(&answer.node.address));
        Ok((answer.into(), confirmed))
    }

    /// Runs `work`, and waits for the replicas that are in sync to have all that it saw or wrote. Missing
    /// replicas do not fail it, but a failover does, and the work must then be repeated.
    ///
    /// `touch` must write to the slot of `work` without changing anything.
    pub(crate) async fn outside_failover<T>(
        &self,
        touch: &ScriptCall<'_>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let primary = self.primary_now(touch).await?;
        let done = work.await?;
        self.rule_out_failover(touch, &primary).await.map(|()| done)
    }

    /// Runs `read`, and unless its result `is_safe` already, waits for the replicas that are in sync to have all
    /// that it saw. A failover fails it. `touch` must write to the slot of `read` without changing anything.
    pub async fn outside_failover_unless<T>(
        &self,
        touch: &ScriptCall<'_>,
        read: impl Future<Output = Result<T, Error>>,
        is_safe: impl FnOnce(&T) -> bool,
    ) -> Result<T, Error> {
        let primary = self.primary_now(touch).await?;
        let seen = read.await?;
        if is_safe(&seen) {
            return Ok(seen);
        }
        match self.rule_out_failover(touch, &primary).await {
            // Reads go on where nothing can be written, as on a full disk.
            Err(error) if !error.is_write_refusal() => Err(error),
            _ => Ok(seen),
        }
    }

    async fn primary_now(&self, call: &ScriptCall<'_>) -> Result<Address, Error> {
        self.primary_of(call.slot, Instant::now() + self.0.config.dialer.timeout).await
    }

    async fn rule_out_failover(&self, touch: &ScriptCall<'_>, before: &Address) -> Result<(), Error> {
        let confirmed = async {
            if !self.has_replicas(before).await? {
                return Ok(Ok(()));
            }
            let none = MinReplicas::fixed(0);
            self.confirm(&self.route(touch.slot, Request::Script(touch), Via::Replicas(none)).await?, none)
                .await
        };
        match confirmed.await {
            Err(error) if error.is_retryable() => Err(error.after_sending()),
            confirmed
                if confirmed == Ok(Err(Unconfirmed::Failover))
                    || self.primary_now(touch).await? != *before =>
            {
                Err(explain(Unconfirmed::Failover).after_sending().at(before))
            }
            _ => Ok(()),
        }
    }

    /// Whether the primary of `slot` has a replica that could be promoted, has had one, or was one.
    pub(crate) async fn is_replicated(&self, slot: u16) -> Result<bool, Error> {
        let primary = self.primary_of(slot, Instant::now() + self.0.config.dialer.timeout).await?;
        Ok(self.has_replicas(&primary).await? || self.node(&primary).replicas.summary().was_promoted)
    }

    /// Brings what is known of a primary's replicas up to date, and says whether one could be promoted.
    pub(super) async fn has_replicas(&self, primary: &Address) -> Result<bool, Error> {
        let node = self.node(primary);
        let age = node.replicas.summary().observed_at.map(|at| at.elapsed());
        if age.is_none_or(|age| age > limits::REPLICAS_MAX_AGE) {
            // While nobody looked, a replica may have come and been promoted.
            join(node.look_at_replicas(), self.fresh_routes()).await.0?;
        } else if age > Some(limits::REPLICAS_MAX_AGE / 2) {
            drop(node.look_at_replicas());
        }
        let Summary { seen, has_had_replica, .. } = node.replicas.summary();
        let listed = self.0.routes.borrow().as_ref().is_some_and(|it| !it.replicas_of(primary).is_empty());
        Ok(seen > 0 || has_had_replica || listed)
    }

    async fn confirm(
        &self,
        answer: &Answer,
        replicas: MinReplicas,
    ) -> Result<Result<(), Unconfirmed>, Error> {
        let Some(flush) = &answer.flush else { return Ok(Ok(())) };
        let verdict = self.judge(answer, flush, replicas).await;
        if verdict != Ok(Ok(())) {
            self.refresh_soon();
        }
        verdict
    }

    async fn judge(
        &self,
        Answer { node, asking, .. }: &Answer,
        flush: &Flush,
        replicas: MinReplicas,
    ) -> Result<Result<(), Unconfirmed>, Error> {
        let summary = node.replicas.summary();
        let (confirmed, required) = match &flush.confirmed {
            Ok(confirmed) => (*confirmed, replicas.required(summary.has_had_replica)),
            Err(_) if flush.replication.is_replica => return Ok(Err(Unconfirmed::Failover)),
            Err(error) if error.is_retryable() || replicas.count > 0 => return Err(error.clone()),
            // Some managed services refuse `WAIT`. The witnesses are then all that there is.
            Err(_) => (0, 0),
        };
        // A node that imports its first slot is in no routes yet.
        let is_replaced = |routes: &Routes| !asking && !routes.primaries.contains(&node.address);
        let routes = self.routes().await?;
        if is_replaced(&routes) {
            return Ok(Err(Unconfirmed::Failover));
        }
        let known = summary.seen.max(routes.replicas_of(&node.address).len() as u32);
        let confirmations = Confirmations { confirmed, known };
        if !confirmations.is_partial() {
            return Ok(confirmations.judge(required, &Witnesses::default()));
        }
        let ask = || async {
            let routes = self.fresh_routes().await.unwrap_or(routes);
            let mut witnesses = self.ask_witnesses(&node.address, &routes, flush, known).await;
            // A replica that cannot be asked may have left to be promoted. By the end of this pause the others
            // would have followed it.
            let just_left = summary.left_at.is_some_and(|at| at.elapsed() < limits::FAILOVER_PAUSE);
            let may_be_promoted =
                just_left && routes.replicas_of(&node.address).is_empty() && confirmed >= required;
            witnesses.another_is_promoted |=
                flush.replication.is_replica || is_replaced(&routes) || may_be_promoted;
            witnesses
        };
        Ok(confirmations.judge(required, flush.witnesses.get_or_init(ask).await))
    }

    /// Only replicas that the URL, a Sentinel or the Cluster names are asked. An address in the primary's own
    /// `INFO` may mean another machine here, which must not get the password.
    async fn ask_witnesses(
        &self,
        primary: &Address,
        routes: &Routes,
        flush: &Flush,
        known: u32,
    ) -> Witnesses {
        // A replica that is promoted closes its link, so one that is silent and still connected has most likely hung.
        let all_connected = flush.replication.replicas.len() as u32 >= known;
        let patience = self.witness_patience() / if all_connected { 10 } else { 1 };
        let replicas = routes.replicas_of(primary).iter().map(async |replica| {
            let replica = self.node(replica);
            replica.ask_as_witness(patience).await.is_some_and(|it| it.has_replaced(&flush.replication))
        });
        let sentinels = self.0.sentinels.as_ref().map(|it| it.reports(primary, self.witness_patience()));
        let (promoted, sentinels) = join(join_all(replicas), OptionFuture::from(sentinels)).await;
        Witnesses { sentinels, another_is_promoted: promoted.contains(&true) }
    }

    async fn fresh_routes(&self) -> Option<Arc<Routes>> {
        timeout(self.witness_patience(), self.refresh(limits::REPLICAS_MAX_AGE)).await.ok()?.ok()
    }

    fn witness_patience(&self) -> Duration {
        limits::WITNESS_PATIENCE.min(self.0.config.dialer.timeout / 4)
    }
}

fn explain(unconfirmed: Unconfirmed) -> Error {
    match unconfirmed {
        Unconfirmed::Failover => Error::new(ErrorKind::Unavailable, unconfirmed),
        Unconfirmed::NoSentinel => Error::new(ErrorKind::NotReplicated, unconfirmed),
        Unconfirmed::TooFew { .. } => Error::new(
            ErrorKind::NotReplicated,
            format_args!("{unconfirmed}; restore the replica, or accept the risk with `--min-replicas 0`"),
        ),
    }
}
