//! Reserves loopback ports. No two live reservations on a machine share a port.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

use crate::Host;
use crate::limits::{PORT_ATTEMPTS, PORTS};

/// A TCP port on loopback, reserved until dropped, whether or not anything listens on it.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    // The UDP port of the same number is the lock: every process sees it, it needs no file, and the kernel
    // releases it when we die.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Result<Self> {
        // A generator of its own, so that tests which seed the thread's do not all try the same ports.
        let mut random = fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().0);
        (0..PORT_ATTEMPTS)
            .find_map(|_| Self::lock((Ipv4Addr::LOCALHOST, random.u16(PORTS)).into()).ok())
            .with_context(|| format!("no free port on 127.0.0.1 in {PORTS:?}"))
    }

    /// Reserves a port's number, for use at the address of `host`.
    pub(crate) fn reserve_on(host: &Host) -> Result<Self> {
        let mut port = Self::reserve()?;
        port.address.set_ip(host.ip.into());
        Ok(port)
    }

    fn lock(address: SocketAddr) -> std::io::Result<Self> {
        let lock = UdpSocket::bind(address)?;
        // The probe never listens: a child forked just now holds it until its exec, and a listening copy
        // would make the real server's bind fail.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _lock: lock })
    }

    /// `127.0.0.1` and this port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
