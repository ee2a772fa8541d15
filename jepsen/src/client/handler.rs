//! A consumer's application, in any language. Some records are slow and some fail, so that faults hit records in progress.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rsc::{Delivery, EntryId, Message, ShardLease};
use rsc_protocol::KeyHash;
use tokio::time::sleep;

use super::context::ClientContext;
use super::payload;
use super::stage::{Emitted, Stage};
use super::trouble::{Fate, Troubles};
use crate::history::{Grant, Journal, Kind, PipelineOp, Place, RecordId, Time};
use crate::limits::{FAILS_ONE_IN, POLL, SLOW_MS, SLOW_ONE_IN};

pub(super) fn grant_of(lease: &ShardLease) -> Grant {
    Grant { shard: lease.shard.0, token: lease.fencing_token.0, keys: lease.keys }
}

/// A message, from the Rust SDK or from a driver.
pub(super) struct Handed {
    pub(super) key: Option<Vec<u8>>,
    pub(super) payload: Vec<u8>,
    pub(super) shard: u32,
    pub(super) id: EntryId,
    pub(super) sequence: String,
    pub(super) grant: Grant,
}

impl From<&Message> for Handed {
    fn from(message: &Message) -> Self {
        Self {
            key: message.key().map(|key| key.to_vec()),
            payload: message.payload().into(),
            shard: message.shard().0,
            id: message.id(),
            sequence: message.sequence().to_string(),
            grant: grant_of(message.lease()),
        }
    }
}

/// How a call of the application ends.
pub(super) enum Verdict<T> {
    Done(T),
    Failed(&'static str),
    Delayed(Duration),
}

impl<T> Verdict<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Done(done) => Verdict::Done(convert(done)),
            Self::Failed(error) => Verdict::Failed(error),
            Self::Delayed(delay) => Verdict::Delayed(delay),
        }
    }
}

/// A record that is done and is to be committed, and when that was asked for.
pub(super) type Asked = (RecordId, Grant, Time);

/// The application.
#[derive(Clone)]
pub(super) struct Handler {
    journal: Journal,
    troubles: Troubles,
    stage: Option<Stage>,
    /// The load's [rarity](crate::load::Load::rarity).
    rarity: u32,
}

impl Handler {
    pub(super) fn new(ctx: &ClientContext, troubled: bool, output: Option<&str>) -> Self {
        Self {
            journal: ctx.journal.clone(),
            troubles: Troubles::new(&ctx.config, troubled),
            stage: output.map(|output| Stage::new(output, ctx.config.process, ctx.config.load)),
            rarity: ctx.config.load.rarity(),
        }
    }

    /// Records that the application has `message`.
    fn begin(&self, message: &Handed) -> (RecordId, Grant) {
        let record = payload::read(&message.payload).unwrap_or(payload::NOBODYS);
        let (grant, sequence) = (message.grant, message.sequence.clone());
        self.journal.record(if payload::is_of_pipeline(&message.payload) {
            let (key, place) = (KeyHash::of(message.key.as_deref()), Place(message.shard, message.id));
            Kind::Pipeline(PipelineOp::Seen { record, key, place, sequence })
        } else {
            let moved_from = Some(message.shard).filter(|&shard| shard != grant.shard);
            Kind::Begin { record, grant, id: message.id, moved_from, sequence: Some(sequence) }
        });
        (record, grant)
    }

    fn fate(&self, message: &Handed) -> Fate {
        self.troubles.fate(message.key.as_deref(), &message.payload)
    }

    fn by_chance(&self, one_in: u32) -> bool {
        fastrand::u32(..one_in * self.rarity) == 0
    }

    async fn work(&self, least: Duration) {
        let slow = self.by_chance(SLOW_ONE_IN).then(|| Duration::from_millis(fastrand::u64(SLOW_MS)));
        let time = least.max(slow.unwrap_or_default());
        if !time.is_zero() {
            sleep(time).await;
        }
    }

    /// Handles records that succeed or fail together.
    pub(super) async fn handle(&self, messages: &[Handed]) -> Verdict<()> {
        let (fails, mut longest) = (self.by_chance(FAILS_ONE_IN), Duration::ZERO);
        for message in messages {
            match self.fate(message) {
                Fate::Takes(time) => longest = longest.max(time),
                Fate::Waits(delay) if messages.len() == 1 => {
                    self.journal.record(Kind::Delayed { record: self.begin(message).0 });
                    return Verdict::Delayed(delay);
                }
                Fate::Waits(_) | Fate::Fails => {
                    // The key may have gone down only since its earlier records were looked at.
                    let first = messages.iter().find(|it| it.key == message.key).unwrap_or(message);
                    self.journal.record(Kind::Failed { record: self.begin(first).0 });
                    return Verdict::Failed("its key is down");
                }
            }
        }
        for message in messages {
            let (record, grant) = self.begin(message);
            self.work(std::mem::take(&mut longest)).await;
            if fails {
                self.journal.record(Kind::Failed { record });
                return Verdict::Failed("a failure on purpose");
            }
            self.journal.record(Kind::Done { record, grant });
        }
        Verdict::Done(())
    }

    /// Handles a delivery, which the caller then commits.
    pub(super) async fn handle_alone(&self, message: &Handed) -> Verdict<Asked> {
        let (record, grant) = self.begin(message);
        let fate = self.fate(message);
        match fate {
            Fate::Takes(time) => self.work(time).await,
            Fate::Fails => {}
            Fate::Waits(delay) => {
                self.journal.record(Kind::Delayed { record });
                return Verdict::Delayed(delay);
            }
        }
        if matches!(fate, Fate::Fails) || self.by_chance(FAILS_ONE_IN) {
            self.journal.record(Kind::Failed { record });
            return Verdict::Failed("a failure on purpose");
        }
        Verdict::Done((record, grant, self.journal.record(Kind::Done { record, grant })))
    }

    pub(super) fn committed(&self, (record, grant, asked): Asked, error: Option<String>) {
        self.journal.record(match error {
            None => Kind::Committed { record, grant, asked },
            Some(cause) => Kind::Erred { cause, grant: Some(grant) },
        });
    }

    /// A stage emits before `attempt`, so it has outputs in hand whenever that fails, waits or is cut short.
    async fn emitting<T>(
        &self,
        messages: &[Message],
        attempt: impl Future<Output = Verdict<T>>,
    ) -> Verdict<T> {
        let Some(stage) = &self.stage else { return attempt.await };
        let emitted: rsc::Result<Vec<Emitted>> = messages.iter().map(|message| stage.emit(message)).collect();
        let Ok(emitted) = emitted else { return Verdict::Failed("an output was refused") };
        let verdict = attempt.await;
        emitted.into_iter().for_each(|it| it.record(&self.journal, matches!(verdict, Verdict::Done(_))));
        verdict
    }

    pub(super) async fn handle_messages(self, messages: Vec<Message>) -> Result<()> {
        let handed = Vec::from_iter(messages.iter().map(Handed::from));
        match self.emitting(&messages, self.handle(&handed)).await {
            Verdict::Done(()) => {}
            Verdict::Failed(error) => bail!(error),
            Verdict::Delayed(delay) => messages[0].retry_after(delay),
        }
        Ok(())
    }

    pub(super) async fn handle_and_commit(self, delivery: Delivery) {
        let handed = Handed::from(&*delivery);
        match self.emitting(std::slice::from_ref(&*delivery), self.handle_alone(&handed)).await {
            Verdict::Done(asked) => {
                self.committed(asked, delivery.commit().await.err().map(|it| it.to_string()))
            }
            Verdict::Failed(_) => drop(delivery),
            Verdict::Delayed(delay) => delivery.retry_after(delay),
        }
    }
}

/// Keeps a handover waiting for as long as the harness wants.
pub(super) async fn hold(file: PathBuf) {
    while file.exists() {
        sleep(POLL).await;
    }
}
