//! Parses the values of settings, the same from a flag, a variable or the file.

use std::str::FromStr;
use std::time::Duration;

use rsc_consensus::Timings;
use tracing_subscriber::filter::{LevelFilter, Targets};
use url::Url;

use super::settings::LogFormat;
use crate::limits;

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("expected `text` or `json`"),
        }
    }
}

#[derive(Clone)]
pub(super) struct LogFilter(pub(super) Targets);

impl FromStr for LogFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // `Targets` takes any other word for a module's name, so `warning` would silence even errors.
        let is_clear = |part: &str| part.contains('=') || part.parse::<LevelFilter>().is_ok();
        let parts = Vec::from_iter(text.split(',').map(str::trim));
        let targets = parts.join(",").parse().ok().filter(|_| parts.into_iter().all(is_clear));
        targets
            .map(Self)
            .ok_or("expected off, error, warn, info, debug or trace, or a list such as info,audit=off")
    }
}

#[derive(Clone)]
pub(super) struct RaftHeartbeat(pub(super) Duration);

impl FromStr for RaftHeartbeat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = Timings::default().heartbeat..=limits::MAX_RAFT_HEARTBEAT;
        let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
        time.map(Self).ok_or("expected a time from 75ms to 300ms")
    }
}

#[derive(Clone)]
pub(super) struct TokenLife(pub(super) Duration);

impl FromStr for TokenLife {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let life = humantime::parse_duration(text).ok();
        let life = life.filter(|life| (Duration::from_secs(1)..=limits::MAX_TOKEN_LIFE).contains(life));
        life.map(Self).ok_or("expected a time from 1s to 366d, such as 12h")
    }
}

#[derive(Clone)]
pub(super) struct RequestMemory(pub(super) usize);

impl FromStr for RequestMemory {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mebibytes = text.parse::<usize>().ok().filter(|it| (16..=1 << 20).contains(it));
        mebibytes.map(|it| Self(it << 20)).ok_or("expected a number of MiB from 16 to 1048576")
    }
}

#[derive(Clone)]
pub(super) struct Address(pub(super) String);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self(text.to_owned()))
            }
            _ => Err("expected HOST:PORT, such as 127.0.0.1:8080"),
        }
    }
}

#[derive(Clone)]
pub(super) struct Peer(pub(super) u64, pub(super) Url);

impl FromStr for Peer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected ID=http://HOST:PORT, such as 1=http://10.0.0.1:8080";
        let (id, url) = text.split_once('=').ok_or(FORM)?;
        let (id, url) = (id.trim().parse().or(Err(FORM))?, Url::parse(url.trim()).or(Err(FORM))?);
        let bare = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        if bare && matches!(url.scheme(), "http" | "https") { Ok(Self(id, url)) } else { Err(FORM) }
    }
}
