//! [`rsc::testing`] for a handler that runs in the host.

use std::str::FromStr;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rsc::testing::{self, Outcome};
use rsc::{EntryId, Message, Record, StreamName};
use tokio::sync::oneshot;

use crate::error::{Error, Kind, Result};
use crate::sync::lock;

/// For [`testing::MessageBuilder`].
#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the SDK's builder documents the options")]
pub struct MessageOptions {
    pub stream: String,
    pub shard: u32,
    pub id: Option<String>,
    pub attempt: u32,
    pub fencing_token: u64,
    pub revoked: bool,
    pub outputs: Vec<String>,
}

fn parse<T: FromStr<Err: ToString>>(text: &str) -> Result<T> {
    text.parse().map_err(|error| Error::new(Kind::Config, error))
}

impl MessageOptions {
    /// The message of `record`.
    pub fn build(self, record: Record) -> Result<Message> {
        let builder = testing::record(record).stream(parse::<StreamName>(&self.stream)?.as_str());
        let mut builder = builder.shard(self.shard).attempt(self.attempt).fencing_token(self.fencing_token);
        for stream in &self.outputs {
            builder = builder.output(parse::<StreamName>(stream)?.as_str());
        }
        if let Some(id) = &self.id {
            builder = builder.id(parse::<EntryId>(id)?);
        }
        Ok(if self.revoked { builder.revoked() } else { builder }.build())
    }
}

/// The outcome, and the outputs that would be stored, each with its stream.
pub type Ending = (Outcome, Vec<(String, Record)>);
type Verdict = oneshot::Sender<Result<(), String>>;

/// One attempt at one message: a handler of the SDK's test kit, which waits for the host's verdict.
pub struct Trial {
    message: Message,
    open: Mutex<Option<(Verdict, BoxFuture<'static, Ending>)>>,
}

impl Trial {
    /// Begins the attempt.
    pub fn new(message: Message) -> Self {
        let ((give, mut given), (verdict, awaited)) = (oneshot::channel(), oneshot::channel());
        let handler = |message| {
            let _ = give.send(message);
            awaited.map(|verdict| verdict.unwrap_or(Ok(())))
        };
        let mut ending = testing::run_stage(message, handler).boxed();
        (&mut ending).now_or_never();
        let message = given.try_recv().expect("the first poll calls the handler");
        Self { message, open: Mutex::new(Some((verdict, ending))) }
    }

    /// What to give the host's handler.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Ends the attempt, with the handler's error if it failed.
    pub fn finish(&self, error: Option<String>) -> Result<Ending> {
        let (verdict, ending) =
            lock(&self.open).take().ok_or_else(|| Error::new(Kind::Closed, "the attempt has ended"))?;
        let _ = verdict.send(error.map_or(Ok(()), Err));
        Ok(ending.now_or_never().expect("it waits only for the verdict"))
    }
}
