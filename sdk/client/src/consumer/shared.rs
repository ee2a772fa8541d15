//! What the members and shard tasks of one consumer share.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rsc_logic::Throttle;
use rsc_protocol::{GroupName, StreamName};
use rsc_redis::ErrorKind;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::metrics::Metrics;
use super::options::{Callbacks, Options};
use super::routings::Routings;
use crate::error::{Error, Result};
use crate::limits::{HUNG_WARNING, WARNING_INTERVAL};
use crate::transport::connections::Connections;

pub(super) struct Shared {
    pub(super) connections: Connections,
    pub(super) stream: StreamName,
    pub(super) group: GroupName,
    /// Empty unless it is a stage.
    pub(super) outputs: Arc<[StreamName]>,
    pub(super) routings: Routings,
    pub(super) options: Options,
    pub(super) callbacks: Callbacks,
    /// The grants that share the memory for reading ahead.
    pub(super) grants: AtomicUsize,
    pub(super) stop: CancellationToken,
    pub(super) metrics: Metrics,
    pub(super) warnings: Warnings,
    error: OnceLock<Error>,
    started: Instant,
}

/// A throttle for each kind of warning, so that a flood of one kind hides no other.
pub(super) struct Warnings {
    pub(super) heartbeat: Throttle,
    pub(super) redis: Throttle,
    pub(super) handler: Throttle,
    pub(super) hung_handler: Throttle,
    pub(super) lost_shard: Throttle,
    pub(super) data_loss: Throttle,
    pub(super) dead_letter: Throttle,
    pub(super) held_keys: Throttle,
    pub(super) outputs: Throttle,
}

impl Shared {
    pub(super) fn new(connections: Connections, options: Options, callbacks: Callbacks) -> Result<Self> {
        let throttle = || Throttle::new(1, WARNING_INTERVAL);
        Ok(Self {
            routings: Routings::new(connections.coordinators.clone()),
            connections,
            outputs: options.outputs.iter().map(|stream| stream.parse()).collect::<Result<_, _>>()?,
            stream: options.stream.parse()?,
            group: options.group.parse()?,
            metrics: Metrics::register(&options.stream, &options.group),
            options,
            callbacks,
            grants: AtomicUsize::new(0),
            stop: CancellationToken::new(),
            warnings: Warnings {
                heartbeat: throttle(),
                redis: throttle(),
                handler: throttle(),
                hung_handler: Throttle::new(1, HUNG_WARNING),
                lost_shard: throttle(),
                data_loss: throttle(),
                dead_letter: throttle(),
                held_keys: throttle(),
                outputs: throttle(),
            },
            error: OnceLock::new(),
            started: Instant::now(),
        })
    }

    /// The time on `rsc_logic`'s clock.
    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) async fn sleep_until(&self, at: Option<Duration>) {
        match at {
            Some(at) => sleep_until(self.started + at).await,
            None => std::future::pending().await,
        }
    }

    /// Shuts the consumer down. The first error becomes its result.
    pub(super) fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.stop.cancel();
    }

    pub(super) fn result(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// Whether Redis will serve the consumer nothing until someone changes a setting.
pub(super) fn is_final(error: &rsc_redis::Error) -> bool {
    use ErrorKind::{Auth, Invalid, Permission, Tls, Unsupported};
    matches!(error.kind(), Auth | Permission | Tls | Invalid | Unsupported)
}
