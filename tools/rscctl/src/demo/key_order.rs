//! The demo's last part, on a stream and a group of its own: what a group ordered by key adds.
//!
//! Its members run in this process, since none is killed. Their handler takes [`DEMO_HANDLER`], and notes what it did.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc::api::{Create, HeldKeyRequest};
use rsc::{Client, GroupOrder, MemberId, Message, Producer};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::check::{self, CheckResult, Drain, Isolation};
use super::records::Row;
use super::screen::Screen;
use crate::connection::change;
use crate::limits::{DEMO_BACKLOG, DEMO_HANDLER, DEMO_KEYS, DEMO_MEMBERS, DEMO_POLL, DEMO_TIMEOUT};
use crate::terminal::count;

const STREAM: &str = "by-key";
const GROUP: &str = "billing";
const LATER_SHARDS: u32 = 3;
/// The reshard moves it to another shard.
const FAILING_KEY: &str = "customer-7";

/// What the handlers share.
#[derive(Default)]
struct Seen {
    handled: Vec<Row>,
    members: BTreeSet<MemberId>,
    running: usize,
    most_running: usize,
    is_failing: bool,
}

struct Stage<'a> {
    client: &'a Client,
    screen: &'a Screen,
    producer: Producer,
    sent: Vec<Row>,
    seen: Arc<Mutex<Seen>>,
    members: JoinSet<rsc::Result<()>>,
    stop: CancellationToken,
}

pub(super) async fn run(client: &Client, screen: &Screen) -> Result<[CheckResult; 2]> {
    let options = Create { initial_shard_count: Some(1), order: Some(GroupOrder::Key), ..Create::default() };
    client.admin().create_group(STREAM, GROUP, options).await?;
    let mut stage = Stage {
        client,
        screen,
        producer: client.producer(STREAM).timeout(DEMO_TIMEOUT).stop_on_failure().await?,
        sent: Vec::new(),
        seen: Arc::default(),
        members: JoinSet::new(),
        stop: CancellationToken::new(),
    };
    let results = [stage.drain().await?, stage.isolate().await?];
    stage.stop.cancel();
    for ended in stage.members.join_all().await {
        ended.context("a member failed")?;
    }
    Ok(results)
}

impl Stage<'_> {
    async fn drain(&mut self) -> Result<CheckResult> {
        self.send(DEMO_BACKLOG).await?;
        let backlog = count(DEMO_BACKLOG, "record");
        self.screen.event(&format!(
            "A new group, ordered by key: 1 shard, {backlog} waiting, and 1 member that takes {DEMO_HANDLER:?} for each"
        ))?;
        self.join();
        self.until("the first member to begin", |seen| !seen.handled.is_empty()).await?;
        let alone = self.rate_until(DEMO_BACKLOG / 30).await?;

        self.screen.event(&format!("Adding {}", count(DEMO_MEMBERS - 1, "member")))?;
        (1..DEMO_MEMBERS).for_each(|_| self.join());
        let together = self.rate_until(DEMO_BACKLOG).await?;
        let seen = lock(&self.seen);
        let drain = Drain {
            members: DEMO_MEMBERS,
            sharing: seen.members.len(),
            at_once: seen.most_running,
            alone,
            together,
        };
        self.report(check::elastic_drain(&drain, &self.sent, &seen.handled))
    }

    async fn isolate(&mut self) -> Result<CheckResult> {
        let (admin, start) = (self.client.admin(), self.sent.len());
        self.screen.event(&format!("The handler now fails for {FAILING_KEY}"))?;
        lock(&self.seen).is_failing = true;
        self.send_past_the_failing_key().await?;

        self.screen.event(&format!("Scaling out from 1 to {LATER_SHARDS} shards meanwhile"))?;
        admin.scale(STREAM, LATER_SHARDS, change()).await?;
        let deadline = Instant::now() + DEMO_TIMEOUT;
        while admin.routing(STREAM).await?.shard_count != LATER_SHARDS {
            ensure!(Instant::now() < deadline, "gave up waiting for the reshard after {DEMO_TIMEOUT:?}");
            sleep(DEMO_POLL).await;
        }
        self.send_past_the_failing_key().await?;
        let listed = admin.held_keys(STREAM, GROUP, None, 2).await?.keys;
        for held in &listed {
            self.screen.event(&format!(
                "   in shard {}, {}",
                held.shard_index,
                crate::group::held::summary(held)
            ))?;
        }

        self.screen.event(&format!("Repairing the handler, and retrying {FAILING_KEY} now"))?;
        let repaired_at = {
            let mut seen = lock(&self.seen);
            seen.is_failing = false;
            seen.handled.len()
        };
        let request = HeldKeyRequest { key: Some(FAILING_KEY.into()), ..HeldKeyRequest::default() };
        match admin.retry_held_key(STREAM, GROUP, &request).await {
            // Its own next attempt may have come first.
            Err(error) if error.code() != Some(rsc::api::ErrorCode::NotFound) => return Err(error.into()),
            _ => {}
        }
        self.until("the failing key to recover", |seen| has_all(seen, self.sent.iter())).await?;

        let isolation = Isolation {
            key: FAILING_KEY,
            listed: listed.into_iter().filter_map(|held| held.key).collect(),
            repaired_at,
        };
        self.report(check::key_isolation(&isolation, &self.sent[start..], &lock(&self.seen).handled))
    }

    fn report(&self, result: CheckResult) -> Result<CheckResult> {
        self.screen.event(&format!("=> {}", result.detail)).map(|()| result)
    }

    fn join(&mut self) {
        let seen = self.seen.clone();
        let consumer =
            self.client.consumer(STREAM, GROUP).member_id(format!("member-{}", self.members.len() + 1));
        let consumer = consumer.shutdown_on(self.stop.clone().cancelled_owned());
        self.members.spawn(consumer.run(move |message| handle(seen.clone(), message)));
    }

    async fn send(&mut self, records: usize) -> Result<()> {
        let row = |line: usize| Row {
            line: line as u64,
            key: format!("customer-{}", line % DEMO_KEYS).into(),
            payload: format!("order {line}").into(),
        };
        let mut pending = Vec::new();
        for row in (self.sent.len()..).take(records).map(row) {
            pending.push(self.producer.enqueue(row.to_record()).await?);
            self.sent.push(row);
        }
        try_join_all(pending).await?;
        Ok(())
    }

    /// Sends two records for each key, and waits for all but those of the failing one.
    async fn send_past_the_failing_key(&mut self) -> Result<()> {
        self.send(2 * DEMO_KEYS).await?;
        let others = || self.sent.iter().filter(|row| row.key != FAILING_KEY);
        self.until("the other keys to go on", |seen| has_all(seen, others())).await
    }

    /// Waits until this many records were handled in all, and returns the records a second meanwhile.
    async fn rate_until(&self, records: usize) -> Result<f64> {
        let distinct = |seen: &Seen| lines(seen).len();
        let (before, started) = (distinct(&lock(&self.seen)), Instant::now());
        self.until("the backlog to shrink", |seen| distinct(seen) >= records).await?;
        Ok((distinct(&lock(&self.seen)) - before) as f64 / started.elapsed().as_secs_f64())
    }

    async fn until(&self, what: &str, is_reached: impl Fn(&Seen) -> bool) -> Result<()> {
        let deadline = Instant::now() + DEMO_TIMEOUT;
        while !is_reached(&lock(&self.seen)) {
            ensure!(Instant::now() < deadline, "gave up waiting for {what} after {DEMO_TIMEOUT:?}");
            sleep(DEMO_POLL).await;
        }
        Ok(())
    }
}

async fn handle(seen: Arc<Mutex<Seen>>, message: Message) -> Result<()> {
    let row = Row::of(message.record()).context("it is not a record that was sent")?;
    {
        let mut seen = lock(&seen);
        ensure!(!seen.is_failing || row.key != FAILING_KEY, "the card was declined");
        seen.running += 1;
        seen.most_running = seen.most_running.max(seen.running);
    }
    sleep(DEMO_HANDLER).await;
    let mut seen = lock(&seen);
    seen.running -= 1;
    seen.members.insert(message.member().clone());
    seen.handled.push(row);
    Ok(())
}

fn lock(seen: &Mutex<Seen>) -> MutexGuard<'_, Seen> {
    seen.lock().expect("no holder panics")
}

fn lines(seen: &Seen) -> BTreeSet<u64> {
    seen.handled.iter().map(|row| row.line).collect()
}

fn has_all<'a>(seen: &Seen, mut rows: impl Iterator<Item = &'a Row>) -> bool {
    let lines = lines(seen);
    rows.all(|row| lines.contains(&row.line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reshard_moves_the_failing_key() {
        let shards = LATER_SHARDS.try_into().unwrap();
        assert_ne!(rsc_protocol::shard_for_key(FAILING_KEY.as_bytes(), shards).0, 0);
    }
}
