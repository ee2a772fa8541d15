//! The producer and the consumer where a [`Driver`] takes the place of the Rust SDK.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use rsc::api::Base64;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use super::context::{ClientContext, MEMBER_PREFIX};
use super::driver::{Driver, Event, Failure, Input, Message};
use super::handler::{Handed, Handler, Verdict, hold};
use crate::history::{ConsumeMode, Journal, Kind, Place};
use crate::limits::{DRIVER_THREADS, PARALLELISM, POLL, RETRY, SHUTDOWN_TIMEOUT, TROUBLED_BATCH};

/// A driver that sends, and a task that records the outcomes.
pub(super) struct Producer {
    input: Input,
    outcomes: JoinHandle<Result<()>>,
}

impl Producer {
    /// Returns `None` if the client is told to leave first.
    pub(super) async fn start(
        ctx: &ClientContext,
        command: &str,
        stream: &str,
        timeout: Duration,
    ) -> Result<Option<Self>> {
        let first =
            json!({ "op": "producer", "options": { "stream": stream, "timeout_ms": timeout.as_millis() } });
        while !ctx.leave.is_cancelled() {
            let mut driver = Driver::start(command, first.clone())?;
            match driver.next().await? {
                Event::Started => {
                    let input = driver.input.clone();
                    return Ok(Some(Self {
                        input,
                        outcomes: tokio::spawn(record_outcomes(driver, ctx.journal.clone())),
                    }));
                }
                Event::Ended { error: Some(error) } if error.is_transient() => sleep(POLL).await,
                other => bail!("the driver did not start: {other:?}"),
            }
        }
        Ok(None)
    }

    pub(super) async fn send(&mut self, seq: u64, key: String, payload: Vec<u8>) -> Result<()> {
        if self.outcomes.is_finished() {
            (&mut self.outcomes).await??;
            bail!("the driver ended before it was told to");
        }
        self.input.write(
            json!({ "op": "send", "n": seq, "key": Base64(key.into()), "payload": Base64(payload.into()) }),
        );
        Ok(())
    }

    pub(super) async fn close(self) -> Result<()> {
        self.input.write(json!({ "op": "close" }));
        self.outcomes.await?
    }
}

async fn record_outcomes(mut driver: Driver, journal: Journal) -> Result<()> {
    loop {
        journal.record(match driver.next().await? {
            Event::Sent { n, shard: Some(shard), id: Some(id), .. } => {
                Kind::Stored { seq: n, place: Place(shard, id) }
            }
            Event::Sent { n, error: Some(Failure { kind, message }), .. } if kind == "NotStored" => {
                Kind::NotStored { seq: n, cause: message }
            }
            Event::Sent { n, error: Some(Failure { kind, message }), .. } if kind == "OutcomeUnknown" => {
                Kind::MaybeStored { seq: n, cause: message }
            }
            Event::DataLoss { shard, report } => Kind::DataLoss { report, shard: Some(shard) },
            Event::Ended { error: None } => return driver.wait().await,
            other => bail!("a producer's driver wrote {other:?}"),
        });
    }
}

pub(super) async fn consume(
    ctx: &ClientContext,
    command: &str,
    (stream, group): (&str, &str),
    (style, troubled): (ConsumeMode, bool),
    handler: Handler,
) -> Result<()> {
    let (mode, parallelism) = match style {
        ConsumeMode::Serial => ("handler", 1),
        ConsumeMode::Parallel => ("handler", PARALLELISM),
        ConsumeMode::Batch => ("batch", 1),
        ConsumeMode::Subscription => ("manual", PARALLELISM),
    };
    let mut options = json!({
        "stream": stream,
        "group": group,
        "member_id": format!("{MEMBER_PREFIX}{}", ctx.config.process),
        "parallelism": parallelism,
        "threads": DRIVER_THREADS + ctx.config.load.shards as usize,
        "retry_backoff_ms": [RETRY.0.as_millis(), RETRY.1.as_millis()],
        "shutdown_timeout_ms": SHUTDOWN_TIMEOUT.as_millis(),
    });
    if troubled && style == ConsumeMode::Batch {
        options["batch_size"] = TROUBLED_BATCH.into();
    }
    while !ctx.leave.is_cancelled() {
        let driver = Driver::start(command, json!({ "op": "consumer", "mode": mode, "options": options }))?;
        match serve(ctx, driver, style == ConsumeMode::Subscription, &handler).await? {
            // After a timeout its grants are on record as lost.
            Some(error) if error.kind != "ShutdownTimeout" => {
                ctx.journal.record(Kind::Erred { cause: error.message.clone(), grant: None });
                anyhow::ensure!(error.is_transient(), "{}", error.message);
                sleep(POLL).await;
            }
            _ => break,
        }
    }
    Ok(())
}

fn handed(message: Message) -> Handed {
    let Message { key, payload, shard, id, sequence, lease } = message;
    Handed {
        key: key.map(|key| key.0.into()),
        payload: payload.0.into(),
        shard,
        id,
        sequence,
        grant: lease.grant(),
    }
}

fn answer<T>(n: u64, verdict: &Verdict<T>, success: &str) -> Value {
    match verdict {
        Verdict::Done(_) => json!({ "op": "answer", "n": n, "outcome": success }),
        Verdict::Failed(error) => json!({ "op": "answer", "n": n, "outcome": "fail", "error": error }),
        Verdict::Delayed(delay) => {
            json!({ "op": "answer", "n": n, "outcome": "retry_after", "delay_ms": delay.as_millis() })
        }
    }
}

/// Answers the driver's calls until it has ended, and returns its error.
async fn serve(
    ctx: &ClientContext,
    mut driver: Driver,
    is_manual: bool,
    handler: &Handler,
) -> Result<Option<Failure>> {
    let (input, journal) = (driver.input.clone(), &ctx.journal);
    let go_on = |n| answer(n, &Verdict::Done(()), "ack");
    let (mut handlers, mut callbacks) = (JoinSet::new(), JoinSet::new());
    let (mut running, mut committing, mut is_closing) = (HashMap::new(), HashMap::new(), false);
    loop {
        let event = tokio::select! {
            event = driver.next() => event?,
            () = ctx.leave.cancelled(), if !is_closing => {
                is_closing = true;
                input.write(json!({ "op": "close" }));
                continue;
            }
            Some(ended) = handlers.join_next() => {
                if let Ok((n, verdict)) = ended {
                    running.remove(&n);
                    input.write(answer(n, &verdict, if is_manual { "commit" } else { "ack" }));
                    if let Verdict::Done(Some(done)) = verdict {
                        committing.insert(n, done);
                    }
                }
                continue;
            }
            Some(_) = callbacks.join_next() => continue,
        };
        match event {
            Event::Handle { n, messages } => {
                let (messages, handler) = (Vec::from_iter(messages.into_iter().map(handed)), handler.clone());
                let grant = messages[0].grant;
                if is_manual {
                    handlers.spawn(async move { (n, handler.handle_alone(&messages[0]).await.map(Some)) });
                } else {
                    let task =
                        handlers.spawn(async move { (n, handler.handle(&messages).await.map(|()| None)) });
                    running.insert(n, (grant, task));
                }
                // So that it begins, on record, before whatever the driver says next.
                tokio::task::yield_now().await;
            }
            Event::Committed { n, error } => {
                committing
                    .remove(&n)
                    .into_iter()
                    .for_each(|done| handler.committed(done, error.as_ref().map(|it| it.message.clone())));
            }
            Event::Assigned { n, lease } => {
                journal.record(Kind::Assigned { grant: lease.grant(), generation: lease.generation });
                input.write(go_on(n));
            }
            Event::Revoked { n, lease } => {
                journal.record(Kind::Revoked { grant: lease.grant() });
                let (input, file, line) = (input.clone(), ctx.config.hold_file.clone(), go_on(n));
                callbacks.spawn(async move {
                    hold(file).await;
                    input.write(line);
                });
            }
            Event::Lost { n, lease } => {
                // A thread cannot be cancelled, so its call ends here as a Rust handler would.
                for (call, (_, task)) in running.extract_if(|_, (grant, _)| *grant == lease.grant()) {
                    task.abort();
                    input.write(answer::<()>(call, &Verdict::Failed("its shard is lost"), ""));
                }
                journal.record(Kind::Lost { grant: lease.grant() });
                input.write(go_on(n));
            }
            Event::DataLoss { shard, report } => {
                _ = journal.record(Kind::DataLoss { report, shard: Some(shard) })
            }
            Event::Cancelled => {}
            Event::Ended { error } => return driver.wait().await.map(|()| error),
            other => bail!("a consumer's driver wrote {other:?}"),
        }
    }
}
