//! The sequenced log under every tool: a stream with dense numbers, a meta hash and a bell, in one slot.
//!
//! One script changes a tool's data, appends the effect and rings. A [`Writer`] runs each operation once and
//! in order. A [`Reader`] gets every entry once and in order, or is told that it did not.

mod clock;
mod entry;
mod expiry;
mod reader;
mod writer;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub(crate) use clock::Clock;
pub(crate) use entry::{Entry, Position};
pub(crate) use expiry::{Sweeper, delete_if_expired};
pub(crate) use reader::{Reader, Step};
use redis::{FromRedisValue, Value};
use rsc_redis::{ConnectionKind, Reply, Script, ScriptCall, decode};
pub(crate) use writer::{APPEND, Queue, Writer, Written};

use crate::keys::Keys;
use crate::{Error, Result, Toolkit, limits};

static OPEN: LazyLock<Script> = LazyLock::new(|| script(include_str!("../lua/open.lua")));

/// A script that has the bounds in scope.
fn bounded_script(body: &str) -> Script {
    let bounds = limits::SCRIPT_BOUNDS.iter().map(|(name, value)| format!("local {name} = {value}\n"));
    Script::new(&(bounds.collect::<String>() + body))
}

/// A script that has the names of `log.lua` in scope. Its own arguments begin at `ARGV[6]`.
pub(crate) fn script(body: &str) -> Script {
    let prelude = include_str!("../lua/log.lua");
    bounded_script(&format!(
        "{prelude}\nlocal function main()\n{body}\nend\nlocal value = main() or false\nreturn {{ status, value }}"
    ))
}

/// A script for a [`Writer`], which also has `once` in scope.
pub(crate) fn writer_script(body: &str) -> Script {
    script(&[include_str!("../lua/once.lua"), body].concat())
}

/// What a log is for, and how it is kept.
#[derive(Debug, Clone)]
pub(crate) struct Spec {
    /// A name belongs to the kind that first opens it.
    pub kind: &'static str,
    /// The suffixes of the keys that every script gets after the log's two.
    pub data: &'static [&'static str],
    /// Redis keeps at least so many bytes of the latest entries, and at most about twice as many.
    pub history: usize,
    /// All declared keys expire so long after the last append or open.
    pub idle: Option<Duration>,
    /// Whether a reader keeps them from expiring too.
    pub readers_renew: bool,
    /// Whether there is only one reader, which trims what it has read.
    pub reader_trims: bool,
}

impl Spec {
    pub(crate) const fn new(kind: &'static str) -> Self {
        Self {
            kind,
            data: &[],
            history: limits::HISTORY_BYTES,
            idle: None,
            readers_renew: false,
            reader_trims: false,
        }
    }
}

/// The way to one log. Making one does no I/O.
#[derive(Debug, Clone)]
pub(crate) struct Log(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    toolkit: Toolkit,
    name: String,
    spec: Spec,
    keys: Keys,
    declared: Vec<String>,
}

impl Log {
    /// The log of `name`, or of one `part` of it.
    pub(crate) fn new(toolkit: &Toolkit, name: &str, part: Option<&str>, spec: Spec) -> Self {
        let keys = Keys::new(toolkit.namespace(), name, part);
        let declared = ["meta", "log"].iter().chain(spec.data).map(|suffix| keys.key(suffix)).collect();
        Self(Arc::new(Inner { toolkit: toolkit.clone(), name: name.to_owned(), spec, keys, declared }))
    }

    pub(crate) fn toolkit(&self) -> &Toolkit {
        &self.0.toolkit
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// A further key in the log's slot.
    pub(crate) fn key(&self, suffix: &str) -> String {
        self.0.keys.key(suffix)
    }

    /// Claims the name for the kind. With full memory that is left to the first write, so that reads go on.
    pub(crate) async fn open(&self) -> Result<()> {
        let call = self.call(&OPEN, &[]);
        match self.toolkit().persist(|| self.run::<Value>(ConnectionKind::Control, &call)).await {
            Err(Error::Redis(error)) if error.kind() == rsc_redis::ErrorKind::OutOfMemory => Ok(()),
            opened => opened.map(drop),
        }
    }

    /// Begins a call of a [`script`], with `more` keys after those of the spec.
    pub(crate) fn call<'a>(&self, script: &'a Script, more: &[&str]) -> ScriptCall<'a> {
        self.numbered_call(script, more, 0, 0)
    }

    fn numbered_call<'a>(
        &self,
        script: &'a Script,
        more: &[&str],
        counter: u64,
        bytes: usize,
    ) -> ScriptCall<'a> {
        let Inner { toolkit, spec, declared, .. } = &*self.0;
        let keys: Vec<_> = declared.iter().map(String::as_str).chain(more.iter().copied()).collect();
        let mut call = script.call_with_capacity(&keys, 12, 256 + bytes);
        let idle = spec.idle.map_or(0, |idle| idle.as_millis() as u64);
        call.arg(spec.kind).arg(&toolkit.0.writer_id).arg(counter).arg(spec.history).arg(idle);
        call
    }

    /// Runs a call once, and gives what the script's body returned.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        kind: ConnectionKind,
        call: &ScriptCall<'_>,
    ) -> Result<T> {
        let redis = self.toolkit().redis();
        let value = match self.returned::<Value>(redis.run(kind, call).await?).await {
            // The script cannot delete an expired name of another kind, whose keys it does not know.
            Err(Error::WrongKind { .. }) if delete_if_expired(redis, &self.0.keys).await? => {
                self.returned(redis.run(kind, call).await?).await
            }
            outcome => outcome,
        };
        Ok(decode(value?)?)
    }

    /// What a script's body returned, unless the prelude refused to run it.
    pub(crate) async fn returned<T: FromRedisValue>(&self, reply: Reply) -> Result<T> {
        self.toolkit().0.sweeper.start();
        let (status, value): (String, Value) = reply.decode()?;
        let name = || self.name().to_owned();
        match status.as_str() {
            "ok" => Ok(decode(value)?),
            "timed" => {
                Box::pin(self.toolkit().list_for_expiry(&self.0.keys)).await;
                Ok(decode(value)?)
            }
            "kind" => Err(Error::WrongKind { name: name(), found: decode(value)?, wanted: self.0.spec.kind }),
            _ => Err(Error::UnknownFormat { name: name(), found: decode(value)? }),
        }
    }
}
