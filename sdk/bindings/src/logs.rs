//! Keeps the SDK's log records until the host fetches them. A host that is slow or hung loses records and delays nothing.

use std::fmt::{Debug, Write as _};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Poll, Waker};

use futures_util::task::AtomicWaker;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::limits::QUEUED_LOGS;
use crate::sync::lock;

/// The lowest level that is kept. A forked child inherits it.
static LEVEL: AtomicU8 = AtomicU8::new(30);

/// One line for the host's log.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct LogRecord {
    /// 10 for debug, 20 for info, 30 for a warning and 40 for an error.
    pub level: u8,
    /// The logger's name, such as `rsc.consumer`.
    pub logger: &'static str,
    /// The text, and then its fields as `name=value`.
    pub message: String,
}

/// The log records of a [`Process`].
#[derive(Default)]
pub struct Logs {
    /// With the number that did not fit.
    queue: Mutex<(Vec<LogRecord>, u64)>,
    waker: AtomicWaker,
}

impl Logs {
    /// Keeps records from this [level](LogRecord::level) up: 30 unless set.
    pub fn set_level(&self, level: u8) {
        LEVEL.store(level, Ordering::Relaxed);
    }

    /// Takes the records that wait.
    pub fn take(&self) -> Vec<LogRecord> {
        let (mut records, dropped) = std::mem::take(&mut *lock(&self.queue));
        if dropped > 0 {
            let message = format!("{dropped} log records were dropped, as nobody took them in time");
            records.push(LogRecord { level: 30, logger: "rsc", message });
        }
        records
    }

    /// Ready once a record waits. Only one thread may poll.
    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        self.waker.register(waker);
        if lock(&self.queue).0.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }

    fn push(&self, record: LogRecord) {
        match &mut *lock(&self.queue) {
            (records, _) if records.len() < QUEUED_LOGS => records.push(record),
            (_, dropped) => *dropped += 1,
        }
        self.waker.wake();
    }
}

/// `current` finds the logs of this process, which are others after a fork.
pub(crate) fn install(current: fn() -> &'static Logs) {
    // Only a Rust program that links this crate can have another subscriber, and then that one stays.
    let _ = tracing::subscriber::set_global_default(Collector(current));
}

fn level(metadata: &Metadata<'_>) -> u8 {
    match *metadata.level() {
        Level::TRACE => 5,
        Level::DEBUG => 10,
        Level::INFO => 20,
        Level::WARN => 30,
        Level::ERROR => 40,
    }
}

/// Other crates' records may hold what ours leave out, such as a URL with its password.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && metadata.target().starts_with("rsc")
}

fn logger(target: &str) -> &'static str {
    let loggers = [
        ("::consumer", "rsc.consumer"),
        ("::producer", "rsc.producer"),
        ("rsc_redis", "rsc.redis"),
        ("rsc_toolkit", "rsc.toolkit"),
        ("rsc_event_store", "rsc.event_store"),
    ];
    loggers.iter().find(|(part, _)| target.contains(part)).map_or("rsc", |(_, logger)| logger)
}

struct Collector(fn() -> &'static Logs);

impl Subscriber for Collector {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_ours(metadata) && level(metadata) >= LEVEL.load(Ordering::Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut text, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let (metadata, message) = (event.metadata(), (text + &fields).replace(char::is_control, " "));
        let record = LogRecord { level: level(metadata), logger: logger(metadata.target()), message };
        self.0().push(record);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
