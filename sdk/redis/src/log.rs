//! Warnings that are visible without any logging setup, and a queue to standard error that never blocks the caller.
//!
//! [`warning!`](crate::warning) and [`failure!`](crate::failure) take what `tracing::warn!` and `tracing::error!` take, and
//! pass it on. In a program that has set no subscriber, they also write it to standard error.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use rsc_logic::Throttle;
#[doc(hidden)]
pub use tracing;

use crate::limits::{
    LOG_GATHER, LOG_LINE_CHARS, LOG_LINE_WAIT, LOG_LINES, LOG_QUEUE_BYTES, LOG_WINDOW, LOG_WRITE_BYTES,
};
use crate::sync::lock;

struct Queue {
    bytes: Vec<u8>,
    is_writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), is_writing: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

impl Queue {
    fn is_busy(&self) -> bool {
        self.is_writing || !self.bytes.is_empty()
    }
}

/// Hands `line` to a thread that writes it to standard error. Returns false, and drops it, if too much waits already.
pub fn write(line: &[u8]) -> bool {
    static WRITER: Once = Once::new();
    WRITER.call_once(|| drop(std::thread::Builder::new().name("rsc-log".into()).spawn(drain)));
    let mut queue = lock(&QUEUE);
    let fits = queue.bytes.len() + line.len() <= LOG_QUEUE_BYTES;
    if fits {
        let was_empty = queue.bytes.is_empty();
        queue.bytes.extend_from_slice(line);
        if was_empty {
            FILLED.notify_one();
        }
    }
    fits
}

/// Waits until every line is written, or for `timeout`.
pub fn flush(timeout: Duration) {
    drop(EMPTIED.wait_timeout_while(lock(&QUEUE), timeout, |queue| queue.is_busy()));
}

fn drain() {
    loop {
        let filled = FILLED.wait_while(lock(&QUEUE), |queue| queue.bytes.is_empty());
        let mut queue = filled.unwrap_or_else(PoisonError::into_inner);
        let bytes = std::mem::take(&mut queue.bytes);
        queue.is_writing = true;
        drop(queue);
        for lines in writes(&bytes) {
            let _ = std::io::stderr().write_all(lines);
        }
        lock(&QUEUE).is_writing = false;
        EMPTIED.notify_all();
        std::thread::sleep(LOG_GATHER);
    }
}

/// Splits `bytes` between lines, into writes that a pipe keeps apart from those of other processes. A line that is too
/// long for that goes alone.
fn writes(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let is_end = |&byte: &u8| byte == b'\n';
        let last = bytes[..bytes.len().min(LOG_WRITE_BYTES)].iter().rposition(is_end);
        let last = last.or_else(|| bytes.iter().position(is_end)).or(bytes.len().checked_sub(1))?;
        bytes.split_off(..=last)
    })
}

/// The rate limit of one use of the macros.
#[doc(hidden)]
pub struct CallSite(Throttle);

impl CallSite {
    #[expect(clippy::new_without_default, reason = "it only fills statics")]
    pub const fn new() -> Self {
        Self(Throttle::new(LOG_LINES, LOG_WINDOW))
    }

    /// Whether to write to standard error now: there is no subscriber, and the rate limit allows it.
    pub fn should_print(&self) -> bool {
        tracing::dispatcher::get_default(|current| current.is::<tracing::subscriber::NoSubscriber>())
            && self.0.admit(Instant::now()).is_some()
    }
}

/// Writes one line. Control characters are escaped, so that no value can drive the terminal or forge another line.
#[doc(hidden)]
pub fn print(level: tracing::Level, message: fmt::Arguments<'_>, fields: &[(&str, fmt::Arguments<'_>)]) {
    let mut text = format!("rsc {level}: {message}");
    for (name, value) in fields {
        let _ = write!(text, " {name}={value}");
    }
    let mut line = String::new();
    for character in text.chars().take(LOG_LINE_CHARS) {
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line.push('\n');
    // A write that is still under way may be blocked, and then waiting would not help.
    let was_writing = lock(&QUEUE).is_writing;
    if write(line.as_bytes()) && !was_writing {
        flush(LOG_LINE_WAIT);
    }
}

/// `tracing::warn!`, and [standard error without a subscriber](crate::log). Its arguments may be evaluated twice.
#[macro_export]
macro_rules! warning {
    ($($event:tt)+) => { $crate::log_event!(WARN, $($event)+) };
}

/// `tracing::error!`, and [standard error without a subscriber](crate::log). Its arguments may be evaluated twice.
#[macro_export]
macro_rules! failure {
    ($($event:tt)+) => { $crate::log_event!(ERROR, $($event)+) };
}

/// The rules that start with `@` gather the fields, in each of the forms that `tracing` has.
#[doc(hidden)]
#[macro_export]
macro_rules! log_event {
    ($level:ident, $($event:tt)+) => {{
        static SITE: $crate::log::CallSite = $crate::log::CallSite::new();
        $crate::log::tracing::event!($crate::log::tracing::Level::$level, $($event)+);
        if SITE.should_print() {
            $crate::log_event!(@$level [] $($event)+);
        }
    }};
    (@$level:ident [$($done:tt)*] $name:ident = %$value:expr, $($rest:tt)+) => {
        $crate::log_event!(@$level [$($done)* (stringify!($name), format_args!("{}", $value)),] $($rest)+)
    };
    (@$level:ident [$($done:tt)*] $name:ident = ?$value:expr, $($rest:tt)+) => {
        $crate::log_event!(@$level [$($done)* (stringify!($name), format_args!("{:?}", $value)),] $($rest)+)
    };
    (@$level:ident $done:tt $name:ident = $value:expr, $($rest:tt)+) => {
        $crate::log_event!(@$level $done $name = ?$value, $($rest)+)
    };
    (@$level:ident $done:tt %$name:ident, $($rest:tt)+) => {
        $crate::log_event!(@$level $done $name = %$name, $($rest)+)
    };
    (@$level:ident $done:tt $(?)? $name:ident, $($rest:tt)+) => {
        $crate::log_event!(@$level $done $name = ?$name, $($rest)+)
    };
    (@$level:ident $fields:tt $($message:tt)+) => {
        $crate::log::print($crate::log::tracing::Level::$level, format_args!($($message)+), &$fields)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_holds_whole_lines_that_fit_a_pipe_or_one_long_line() {
        let line = |length: usize| "x".repeat(length - 1) + "\n";
        let half = LOG_WRITE_BYTES / 2;
        let text = [line(half), line(half), line(9), line(4 * half), line(9), "end".into()].concat();
        assert_eq!(Vec::from_iter(writes(text.as_bytes()).map(<[u8]>::len)), [2 * half, 9, 4 * half, 9, 3]);
    }
}
