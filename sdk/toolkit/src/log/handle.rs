//! Names one log, and runs scripts on it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{FromRedisValue, Value};
use rsc_redis::{ConnectionKind, Reply, Script, ScriptCall, decode};

use crate::error::{Error, Result};
use crate::keys::Keys;
use crate::limits;
use crate::namespace::Namespace;
use crate::scripts::log_script;
use crate::sweeper::delete_if_expired;

static OPEN: LazyLock<Script> = LazyLock::new(|| log_script(include_str!("../lua/open.lua")));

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

/// A handle on one log. Making one does no I/O.
#[derive(Clone)]
pub(crate) struct Log(Arc<Inner>);

struct Inner {
    namespace: Arc<Namespace>,
    name: String,
    spec: Spec,
    keys: Keys,
    declared: Vec<String>,
}

impl Log {
    /// The log of `name`, or of one `partition` of it.
    pub(crate) fn new(namespace: &Arc<Namespace>, name: &str, partition: Option<&str>, spec: Spec) -> Self {
        let keys = Keys::new(&namespace.name, name, partition);
        let declared = ["meta", "log"].iter().chain(spec.data).map(|suffix| keys.key(suffix)).collect();
        Self(Arc::new(Inner { namespace: namespace.clone(), name: name.to_owned(), spec, keys, declared }))
    }

    pub(crate) fn namespace(&self) -> &Arc<Namespace> {
        &self.0.namespace
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.0.spec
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
        match self.namespace().retry(|| self.run::<Value>(ConnectionKind::Control, &call)).await {
            Err(Error::Redis(error)) if error.is_out_of_memory() => Ok(()),
            opened => opened.map(drop),
        }
    }

    /// Begins a call of a [`log_script`], with `more` keys after those of the spec.
    pub(crate) fn call<'a>(&self, script: &'a Script, more: &[&str]) -> ScriptCall<'a> {
        self.numbered_call(script, more, 0, 0)
    }

    pub(super) fn numbered_call<'a>(
        &self,
        script: &'a Script,
        more: &[&str],
        counter: u64,
        bytes: usize,
    ) -> ScriptCall<'a> {
        let Inner { namespace, spec, declared, .. } = &*self.0;
        let keys: Vec<_> = declared.iter().map(String::as_str).chain(more.iter().copied()).collect();
        let mut call = script.call_with_capacity(&keys, 12, 256 + bytes);
        let idle = spec.idle.map_or(0, |idle| idle.as_millis() as u64);
        call.arg(spec.kind).arg(&namespace.writer_id).arg(counter).arg(spec.history).arg(idle);
        call
    }

    /// Runs a call once, and gives what the script's body returned.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        kind: ConnectionKind,
        call: &ScriptCall<'_>,
    ) -> Result<T> {
        let redis = &self.namespace().redis;
        let value = match self.unwrap_reply::<Value>(redis.run(kind, call).await?).await {
            // The script cannot delete an expired name of another kind, whose keys it does not know.
            Err(Error::WrongKind { .. }) if delete_if_expired(redis, &self.0.keys).await? => {
                self.unwrap_reply(redis.run(kind, call).await?).await
            }
            outcome => outcome,
        };
        Ok(decode(value?)?)
    }

    /// Takes what a script's body returned out of its reply. It is an error if the prelude refused to run the body.
    pub(crate) async fn unwrap_reply<T: FromRedisValue>(&self, reply: Reply) -> Result<T> {
        self.namespace().sweeper.start();
        let (status, value): (String, Value) = reply.decode()?;
        let name = || self.name().to_owned();
        match status.as_str() {
            "ok" => Ok(decode(value)?),
            "timed" => {
                Box::pin(self.namespace().sweeper.schedule(&self.0.keys)).await;
                Ok(decode(value)?)
            }
            "kind" => Err(Error::WrongKind { name: name(), found: decode(value)?, wanted: self.0.spec.kind }),
            _ => Err(Error::UnknownFormat { name: name(), found: decode(value)? }),
        }
    }
}
