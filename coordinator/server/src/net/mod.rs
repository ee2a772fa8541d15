//! Connections: accepting them, securing them, and bounding how many there are and how long each may stall.

mod cgroup;
mod connection_quotas;
mod listener;
mod tls;
mod write_timeout;

pub(crate) use self::cgroup::memory_limit;
pub(crate) use self::connection_quotas::{Connection, ConnectionLimits, CountedForward, CountedRequest};
pub(crate) use self::listener::{Listener, Upgrade};
pub(crate) use self::tls::{PeerTls, TlsIdentity};
