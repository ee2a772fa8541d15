//! Looks at a name, or deletes it, without knowing its kind or its types.

use std::sync::LazyLock;

use bytes::Bytes;
use rsc_redis::{ConnectionKind, Script, cmd};

use super::replica::snapshot;
use super::sequence::json_of;
use super::structure::spec;
use crate::error::{Error, RedisError, Result};
use crate::events;
use crate::keys::{Keys, check_name};
use crate::log::Log;
use crate::scripts::log_script;
use crate::sweeper::delete_if_expired;
use crate::toolkit::Toolkit;

static DELETE: LazyLock<Script> = LazyLock::new(|| log_script(include_str!("../lua/delete.lua")));

const KINDS: [&str; 4] = ["value", "list", "set", "map"];

/// A structure as Redis has it, in JSON. Members and keys are sorted by their bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stored {
    /// A [`Value`](crate::Value).
    Value(Option<Bytes>),
    /// A [`List`](crate::List).
    List(Vec<Bytes>),
    /// A [`Set`](crate::Set).
    Set(Vec<Bytes>),
    /// A [`Map`](crate::Map).
    Map(Vec<(Bytes, Bytes)>),
}

impl Toolkit {
    /// The structure of this name, if there is one. It changes nothing, and does not count as use.
    pub async fn inspect(&self, name: &str) -> Result<Option<Stored>> {
        let Some(kind) = self.kind_among(name, &KINDS).await? else { return Ok(None) };
        let log = Log::new(&self.namespace, name, None, spec(kind));
        let (_, stored) = self.namespace.retry(|| snapshot(&log)).await?;
        if kind == "list" {
            return Ok(Some(Stored::List(
                stored.iter().map(|element| element.slice_ref(json_of(element))).collect(),
            )));
        }
        let mut entries: Vec<_> =
            stored.as_chunks().0.iter().cloned().map(|[key, value]| (key, value)).collect();
        entries.sort();
        Ok(Some(match kind {
            "value" => Stored::Value(entries.pop().map(|(_, value)| value)),
            "set" => Stored::Set(entries.into_iter().map(|(member, _)| member).collect()),
            _ => Stored::Map(entries),
        }))
    }

    /// Deletes a structure or a topic of events with its keys, and says whether there was one. Open copies become
    /// empty, subscribers get [`Error::Reset`], and the next write creates it anew.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        let Some(kind) = self.kind_among(name, &[&KINDS[..], &[events::KIND]].concat()).await? else {
            return Ok(false);
        };
        let log = Log::new(&self.namespace, name, None, spec(kind));
        // Not repeated, since a repeat could delete what was written since.
        match self.namespace.run_confirmed(&log.call(&DELETE, &[])).await {
            Err(error) if error.may_have_run() => Err(Error::InDoubt(RedisError(error))),
            outcome => log.unwrap_reply::<()>(outcome?).await.map(|()| true),
        }
    }

    async fn kind_among(&self, name: &str, kinds: &[&'static str]) -> Result<Option<&'static str>> {
        check_name("name", name)?;
        let keys = Keys::new(self.namespace(), name, None);
        let (meta, mut get) = (keys.key("meta"), cmd("HMGET"));
        get.arg(&meta).arg("kind").arg("expires");
        let read = || async {
            let (kind, expires): (Option<String>, Option<u64>) =
                self.namespace.redis.command(ConnectionKind::Control, &meta, &get).await?.decode()?;
            let is_gone = expires.is_some() && delete_if_expired(&self.namespace.redis, &keys).await?;
            Ok(kind.filter(|_| !is_gone))
        };
        let Some(found) = self.namespace.retry(read).await? else { return Ok(None) };
        let known = kinds.iter().find(|kind| **kind == found).copied();
        known.map(Some).ok_or_else(|| Error::WrongKind { name: name.to_owned(), found, wanted: "structure" })
    }
}
