//! What data will survive on this Redis, as told to whoever creates a stream or a category.

use rsc_protocol::MinReplicas;
use rsc_redis::Primary;

use crate::error::{Error, Result};

/// A primary that restarts before a replica is promoted comes back with its last snapshot, and its replicas then
/// copy that. So replicas do not protect against a quick restart.
fn restart_empties_replicas(primary: &Primary) -> bool {
    !primary.append_only && primary.known_replicas > 0
}

/// Refuses a Redis on which a category's only copy can be lost by a restart, in spite of replicas.
pub(super) fn check_fit_for_events(primaries: &[Primary]) -> Result<()> {
    let Some(Primary { address, .. }) = primaries.iter().find(|it| restart_empties_replicas(it)) else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "Redis at {address} has replicas but reports no append-only file, so a quick restart of it would lose \
         events on the replicas too; set appendonly to yes, or accept that with --allow-no-aof (allowNoAof)"
    )))
}

/// What a confirmed write survives, in two sentences.
pub(super) fn describe(primaries: &[Primary], replicas: MinReplicas) -> String {
    let any = |test: fn(&Primary) -> bool| primaries.iter().any(test);
    let failover = if any(|it| it.known_replicas == 0) {
        "A primary has no replica, so its data is lost with its disk."
    } else if !replicas.waits() || any(|it| !it.wait_allowed) {
        "Writes do not wait for a replica, so a failover can lose the latest."
    } else if any(|it| !it.has_had_replica) {
        "Confirmed writes survive a failover once every primary's replica has finished its first sync."
    } else {
        "Confirmed writes survive a failover."
    };
    let restart = if any(restart_empties_replicas) {
        "Redis has no append-only file, so a primary that restarts before a failover loses all since its last \
         snapshot, on its replicas too."
    } else if any(|it| !it.append_only) {
        "Redis has no append-only file, so a restart loses all since its last snapshot."
    } else {
        "The append-only file keeps the data through a restart; a crash can lose the last seconds, unless appendfsync is \
         always."
    };
    format!("{failover} {restart}")
}
