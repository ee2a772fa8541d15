//! Confirms that a write will survive a failover. Streams, the toolkit and the event store all use this path.
//!
//! This module collects the evidence: the result of `WAIT` and, if a replica is missing from it, what the Sentinels
//! and the replicas know of a failover. [`rsc_protocol::replication`] makes the decision.

use futures_util::future::{OptionFuture, join, join_all};
use rsc_protocol::MinReplicas;
use rsc_protocol::replication::{Confirmations, Unconfirmed, Witnesses};

use crate::config::Address;
use crate::deployment::Redis;
use crate::error::{Error, ErrorKind};
use crate::limits;
use crate::node::ConnectionKind;
use crate::reply::Reply;
use crate::router::{Request, Response, Via};
use crate::routes::Routes;
use crate::script::ScriptCall;
use crate::wait_batcher::WaitBatch;

impl Redis {
    /// Runs an idempotent script, and waits until a planned failover cannot lose its writes. A script that finds its
    /// work already done must still write something, or `WAIT` has nothing to wait for.
    pub async fn run_confirmed(&self, call: &ScriptCall<'_>, replicas: MinReplicas) -> Result<Reply, Error> {
        let (reply, confirmed) = self.run_replicated(call, replicas).await?;
        confirmed.map(|()| reply)
    }

    /// Like [`Self::run_confirmed`], but returns the reply and the confirmation separately, for a script with some
    /// replies that need no confirmation.
    pub async fn run_replicated(
        &self,
        call: &ScriptCall<'_>,
        replicas: MinReplicas,
    ) -> Result<(Reply, Result<(), Error>), Error> {
        if !replicas.waits() {
            return Ok((self.run(ConnectionKind::Write, call).await?, Ok(())));
        }
        let response = self.route(call.slot, Request::Script(call), Via::Replicas(replicas)).await?;
        let confirmed = self.confirm(&response, replicas).await.and_then(|it| it.map_err(explain));
        let confirmed = confirmed.map_err(|error| error.after_sending().at(&response.node.address));
        Ok((response.into(), confirmed))
    }

    /// Runs `work`, then waits until the in-sync replicas have everything that it read or wrote. A missing replica is
    /// no error. A failover is one, and the work must then be repeated.
    ///
    /// `touch` must write to the slot of `work` without changing anything.
    pub async fn with_failover_check<T>(
        &self,
        touch: &ScriptCall<'_>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let primary = self.primary_now(touch.slot).await?;
        let done = work.await?;
        self.rule_out_failover(touch, &primary).await.map(|()| done)
    }

    /// Like [`Self::with_failover_check`] for a read. It skips the wait if `is_safe` accepts the result, as when the
    /// replicas are known to have it.
    pub async fn with_failover_check_unless<T>(
        &self,
        touch: &ScriptCall<'_>,
        read: impl Future<Output = Result<T, Error>>,
        is_safe: impl FnOnce(&T) -> bool,
    ) -> Result<T, Error> {
        let primary = self.primary_now(touch.slot).await?;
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
                    || self.primary_now(touch.slot).await? != *before =>
            {
                Err(explain(Unconfirmed::Failover).after_sending().at(before))
            }
            _ => Ok(()),
        }
    }

    /// Whether the primary of `slot` has or has had a replica, or was itself promoted from one.
    pub async fn is_replicated(&self, slot: u16) -> Result<bool, Error> {
        let primary = self.primary_now(slot).await?;
        Ok(self.has_replicas(&primary).await? || self.node(&primary).replicas.summary().was_promoted)
    }

    async fn confirm(
        &self,
        response: &Response,
        replicas: MinReplicas,
    ) -> Result<Result<(), Unconfirmed>, Error> {
        let Some(batch) = &response.batch else { return Ok(Ok(())) };
        let verdict = self.evaluate(response, batch, replicas).await;
        if verdict != Ok(Ok(())) {
            self.refresh_soon();
        }
        verdict
    }

    async fn evaluate(
        &self,
        Response { node, asking, .. }: &Response,
        batch: &WaitBatch,
        replicas: MinReplicas,
    ) -> Result<Result<(), Unconfirmed>, Error> {
        let summary = node.replicas.summary();
        let (confirmed, required) = match &batch.confirmed {
            Ok(confirmed) => (*confirmed, replicas.required(summary.has_had_replica)),
            Err(_) if batch.replication.is_replica => return Ok(Err(Unconfirmed::Failover)),
            Err(error) if error.is_retryable() || replicas.count > 0 => return Err(error.clone()),
            // Some managed services refuse `WAIT`. Then only the Sentinels and replicas can reveal a failover.
            Err(_) => (0, 0),
        };
        // A node that is importing its first slot is not in the routes yet.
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
            let mut witnesses = self.probe_for_failover(&node.address, &routes, batch).await;
            // A replica that we cannot ask may have disconnected because it was promoted. If so, the other replicas
            // will have switched to it by the end of this pause.
            let just_left = summary.left_at.is_some_and(|at| at.elapsed() < limits::FAILOVER_PAUSE);
            let may_be_promoted =
                just_left && routes.replicas_of(&node.address).is_empty() && confirmed >= required;
            witnesses.another_is_promoted |=
                batch.replication.is_replica || is_replaced(&routes) || may_be_promoted;
            witnesses
        };
        Ok(confirmations.judge(required, batch.witnesses.get_or_init(ask).await))
    }

    /// Asks the Sentinels and the replicas whether `primary` is being replaced.
    ///
    /// Only replicas that the URL, a Sentinel or the Cluster names are asked. An address in the primary's own `INFO`
    /// may lead to a different machine from here, which must not be sent the password.
    async fn probe_for_failover(&self, primary: &Address, routes: &Routes, batch: &WaitBatch) -> Witnesses {
        // A replica that the primary still lists may be promoted too, as the primary can be late to see it leave.
        let timeout = self.probe_timeout();
        let replicas = routes.replicas_of(primary).iter().map(async |replica| {
            let replica = self.node(replica);
            replica.probe_replication(timeout).await.is_some_and(|it| it.has_replaced(&batch.replication))
        });
        let sentinels = self.0.sentinels.as_ref().map(|it| it.reports(primary, timeout));
        let (promoted, sentinels) = join(join_all(replicas), OptionFuture::from(sentinels)).await;
        Witnesses { sentinels, another_is_promoted: promoted.contains(&true) }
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
