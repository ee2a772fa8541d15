//! What `--exec` and `--post` share: the options of a handler, and the ways in which it gives a record back.
//!
//! Only the handler's own failure counts against a record. Any other is waited out or stops the consumer, so that it
//! cannot make a dead letter of every record.

use std::io;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use rsc::{ConsumerBuilder, Message, PAYLOAD_FIELD};
use tokio_util::sync::CancellationToken;

use super::idle::Activity;
use crate::limits::PLAIN_FIELD_BYTES;
use crate::sink::Sink;
use crate::terminal::{self, escape};

/// The group of `--exec` and `--post`.
pub(super) const HANDLER: &str = "handler";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The field that the command or the endpoint gets. A record without it stops the consumer [default: payload]
    #[arg(long, value_name = "NAME", requires = HANDLER)]
    field: Option<String>,
    /// Handle this many keys of a shard, or of a slice, at once [default: 1]
    #[arg(long, value_name = "N", requires = HANDLER)]
    parallelism: Option<usize>,
    /// Make a record a dead letter once it has failed this often [default: retry for ever]
    #[arg(long, value_name = "N", requires = HANDLER)]
    max_attempts: Option<u32>,
}

pub(super) struct Handling {
    args: Args,
    pub(super) errors: Sink,
    pub(super) activity: Arc<Activity>,
    /// No further record is begun.
    pub(super) stop: CancellationToken,
    /// The error with which the handler stopped the consumer, if it did.
    failure: Mutex<Option<anyhow::Error>>,
}

impl Handling {
    pub(super) fn new(args: Args, activity: Arc<Activity>, stop: CancellationToken) -> Result<Self> {
        let stalled = "standard error is not being read; the group will get the last records again";
        let errors = Sink::new(stalled, io::stderr(), stop.clone()).context("cannot use standard error")?;
        Ok(Self { args, errors, activity, stop, failure: Mutex::default() })
    }

    pub(super) async fn run<F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        mut consumer: ConsumerBuilder,
        handler: impl Fn(Message) -> F + Send + Sync + 'static,
    ) -> Result<()> {
        consumer = consumer.parallelism(self.args.parallelism.unwrap_or(1));
        if let Some(attempts) = self.args.max_attempts {
            consumer = consumer.max_attempts(attempts);
        }
        let ended = consumer.run(handler).await;
        self.failure.lock().expect("no holder panics").take().map_or(ended.map_err(Into::into), Err)
    }

    pub(super) fn input<'a>(&self, message: &'a Message) -> Result<&'a Bytes> {
        let field = self.args.field.as_deref().unwrap_or(PAYLOAD_FIELD);
        message.field(field).with_context(|| {
            let names = message.fields().iter().map(|(name, _)| String::from_utf8_lossy(name));
            format!(
                "{} has no field {field:?} (its fields: {}), and stays unacknowledged; choose the \
                 input with --field, or give the record up with `rscctl group skip`",
                name(message),
                terminal::names(names)
            )
        })
    }

    /// Stops the consumer with an error that is not the record's fault.
    pub(super) async fn abandon(&self, message: &Message, error: anyhow::Error) -> Result<()> {
        self.failure.lock().expect("no holder panics").get_or_insert(error);
        self.stop.cancel();
        release(message).await
    }

    /// Fails a record. That does not count while the consumer stops, as what stops it may have stopped the handler too.
    pub(super) async fn fail(&self, message: &Message, failure: String) -> Result<()> {
        if self.stop.is_cancelled() {
            return release(message).await;
        }
        bail!(failure)
    }

    pub(super) async fn warn(&self, text: String) {
        let _ = self.errors.lock().await.write(format!("warning: {}\n", escape(&text)).into_bytes()).await;
    }
}

/// Returns a record unhandled without using up an attempt. It waits for the shard to be revoked first, because a
/// failure after that is not counted.
pub(super) async fn release(message: &Message) -> Result<()> {
    message.revoked().await;
    bail!("the consumer gave the record back")
}

pub(super) fn name(message: &Message) -> String {
    format!("record {} of shard {}", message.id(), message.shard())
}

/// A field that is short, printable ASCII, and so fits a header or a variable as it is.
pub(super) fn plain_field<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let value = message.field(name).filter(|value| (1..=PLAIN_FIELD_BYTES).contains(&value.len()))?;
    str::from_utf8(value).ok().filter(|text| text.bytes().all(|byte| (b' '..=b'~').contains(&byte)))
}
