//! Logging to standard error.
//!
//! Each line of code may log only so often, so a fault that repeats for every shard or member cannot fill a disk.
//! The audit log is exempt, and has bounds of its own. Another thread does the writing, so a node goes on serving
//! while nobody reads its output.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use rsc_logic::Throttle;
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};
use tracing_subscriber::{Layer, fmt};

use crate::config::LogFormat;
use crate::limits;
use crate::metadata::AUDIT_TARGET;
use crate::sync::lock;

/// Libraries that report every election and every missed heartbeat. They log only if the filter names them.
const CHATTY: [&str; 4] = ["openraft", "raft_log", "chunked_wal", "sled"];

pub(crate) fn init(mut filter: Targets, format: LogFormat) -> Result<(), TryInitError> {
    for library in CHATTY {
        if !filter.iter().any(|(target, _)| target.starts_with(library)) {
            filter = filter.with_target(library, LevelFilter::OFF);
        }
    }
    if !filter.iter().any(|(target, _)| target == AUDIT_TARGET) {
        filter = filter.with_target(AUDIT_TARGET, LevelFilter::INFO);
    }
    let lines = fmt::layer().with_writer(move || Queued(format)).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ThrottleLayer::default()).with(filter).try_init()
}

/// Takes whole lines. It counts those that it had to drop, and says so once there is room again.
struct Queued(LogFormat);

impl io::Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        const NOTICE: &str = "log lines were dropped, as standard error was not read";
        let dropped = DROPPED.swap(0, Ordering::Relaxed);
        let notice = match self.0 {
            _ if dropped == 0 => String::new(),
            LogFormat::Text => format!("WARN {NOTICE} dropped={dropped}\n"),
            LogFormat::Json => {
                format!("{}\n", serde_json::json!({"level": "WARN", "message": NOTICE, "dropped": dropped}))
            }
        };
        if !rsc_redis::log::write(&[notice.as_bytes(), line].concat()) {
            DROPPED.fetch_add(dropped + 1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A throttle for each line of code.
#[derive(Default)]
struct ThrottleLayer(Mutex<HashMap<Identifier, Throttle>>);

impl<S: Subscriber> Layer<S> for ThrottleLayer {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // Whoever turns on `debug` wants all of it.
        if *event.metadata().level() > Level::INFO || event.metadata().target() == AUDIT_TARGET {
            return true;
        }
        let new = || Throttle::new(limits::LOG_LINES, limits::LOG_WINDOW);
        lock(&self.0).entry(event.metadata().callsite()).or_insert_with(new).admit(Instant::now()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_repeating_line_is_cut_off_and_others_still_get_through() {
        let mut file = tempfile::tempfile().unwrap();
        let lines = fmt::layer().with_writer(file.try_clone().unwrap());
        tracing::subscriber::with_default(
            tracing_subscriber::registry().with(lines).with(ThrottleLayer::default()),
            || {
                (0..1000).for_each(|shard| tracing::warn!(shard, "again"));
                tracing::warn!("once");
            },
        );
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        assert_eq!(
            (text.matches("again").count(), text.matches("once").count()),
            (limits::LOG_LINES as usize, 1)
        );
    }
}
