//! The calls to an indexed cache's scripts, in bytes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{FromRedisValue, ToRedisArgs, Value};
use rsc_redis::{ConnectionKind, Script, ScriptCall, decode};

use crate::cache::expiry::Expiry;
use crate::cache::loads::{LoadLease, Loadable};
use crate::codec::{self, Parts};
use crate::error::{Error, Result};
use crate::log::{Log, Spec, Writer};
use crate::scripts::cache_script;
use crate::toolkit::Toolkit;

const DATA: &str = include_str!("../lua/indexed.lua");
static READ: LazyLock<Script> =
    LazyLock::new(|| cache_script(&[DATA, include_str!("../lua/indexed_read.lua")]));
static WRITE: LazyLock<Script> =
    LazyLock::new(|| cache_script(&[DATA, include_str!("../lua/indexed_write.lua")]));

pub(in crate::cache) const KIND: &str = "indexed cache";
/// The prefix that every value has.
pub(super) const ALL: &[u8] = b"\0";

/// What the index rows of a term begin with. JSON has no zero byte, so no prefix is the start of another.
pub(super) fn prefix(index: usize, term: &[u8]) -> Vec<u8> {
    [index.to_string().as_bytes(), b"\0", term, b"\0"].concat()
}

/// A value as Redis has it.
pub(in crate::cache) struct StoredValue {
    pub id: Bytes,
    /// Differs after each write.
    pub version: Bytes,
    pub left: Duration,
    pub json: Bytes,
}

type RawValue = (Bytes, Bytes, u64, Bytes);

impl From<RawValue> for StoredValue {
    fn from((id, version, left, json): RawValue) -> Self {
        Self { id, version, left: Duration::from_millis(left), json }
    }
}

#[derive(Clone)]
pub(in crate::cache) struct Store {
    writer: Writer,
    /// The definition of the indexes. A reader that does not use them may leave it empty.
    indexes: Arc<str>,
}

impl Store {
    pub(in crate::cache) fn new(toolkit: &Toolkit, name: &str, indexes: &str) -> Self {
        let spec = Spec { data: &["values", "expiry", "rows", "loads"], ..Spec::new(KIND) };
        Self {
            writer: toolkit.queues.writer(Log::new(&toolkit.namespace, name, None, spec), &WRITE),
            indexes: indexes.into(),
        }
    }

    pub(super) fn log(&self) -> &Log {
        self.writer.log()
    }

    pub(super) async fn open(&self, expiry: Expiry) -> Result<()> {
        self.read::<Value>("open", expiry.millis().1).await.map(drop)
    }

    pub(in crate::cache) async fn get(&self, id: &[u8], slide: bool) -> Result<Option<StoredValue>> {
        Ok(self.read::<Option<RawValue>>("get", (id, slide)).await?.map(StoredValue::from))
    }

    /// The next page of the values with a prefix. `after` starts empty, and is `None` at the end.
    pub(super) async fn page(
        &self,
        prefix: &[u8],
        after: &mut Option<Bytes>,
        slide: bool,
    ) -> Result<Option<Vec<StoredValue>>> {
        let Some(from) = after.take() else { return Ok(None) };
        let rows: Vec<RawValue>;
        (rows, *after) = self.read("find", (prefix, &from[..], slide)).await?;
        Ok(Some(rows.into_iter().map(StoredValue::from).collect()))
    }

    /// `values` are packed ids, prefixes and JSON. With a lease, only those that nobody has changed are stored.
    pub(super) async fn store(
        &self,
        values: &[u8],
        expiry: Expiry,
        load: Option<(&Load, &LoadLease)>,
    ) -> Result<()> {
        let (idle, max_age) = expiry.millis();
        let (idle, max_age) = (idle.to_string(), max_age.to_string());
        let mut args = vec![values, idle.as_bytes(), max_age.as_bytes()];
        if let Some((load, lease)) = load {
            args.extend([load.id(), lease.holder.as_bytes(), lease.stamp.as_bytes()]);
        }
        self.write(if load.is_some() { "fill" } else { "upsert" }, &args).await.map(drop)
    }

    /// Removes ids, each unless it has a version other than the one given. Counts those that were cached.
    pub(super) async fn remove(&self, ids_and_versions: &[&[u8]]) -> Result<usize> {
        count(&mut self.write("remove", &[&codec::pack(ids_and_versions)]).await?)
    }

    pub(super) async fn remove_by(&self, prefix: &[u8]) -> Result<usize> {
        let (mut removed, mut after) = (0, Some(Bytes::new()));
        while let Some(from) = after {
            let mut result = self.write("remove_by", &[prefix, &from]).await?;
            removed += count(&mut result)?;
            after = result.next();
        }
        Ok(removed)
    }

    /// Keeps every load that is under way from storing anything.
    pub(super) async fn invalidate_loads(&self) -> Result<()> {
        self.write("void_loads", &[]).await.map(drop)
    }

    pub(super) async fn clear(&self) -> Result<()> {
        self.write("clear", &[]).await.map(drop)
    }

    fn call(&self, verb: &str) -> ScriptCall<'static> {
        let mut call = self.log().call(&READ, &[]);
        call.arg(&*self.indexes).arg(verb);
        call
    }

    async fn read<T: FromRedisValue>(&self, verb: &str, args: impl ToRedisArgs) -> Result<T> {
        let mut call = self.call(verb);
        call.arg(args);
        self.log().namespace().retry(|| self.run(ConnectionKind::Read, &call)).await
    }

    async fn run<T: FromRedisValue>(&self, kind: ConnectionKind, call: &ScriptCall<'_>) -> Result<T> {
        match self.log().run::<(Option<Bytes>, Value)>(kind, call).await? {
            (Some(stored), _) => Err(self.differs_from(&stored)),
            (None, result) => Ok(decode(result)?),
        }
    }

    async fn write(&self, verb: &str, args: &[&[u8]]) -> Result<Parts> {
        let operation = codec::pack(&[&[self.indexes.as_bytes(), verb.as_bytes()], args].concat());
        let mut result = Parts(self.writer.write(&operation).await?.result);
        match result.next().as_deref() {
            Some(b"ok") => Ok(result),
            Some(b"full") => Err(Error::CacheFull(self.log().name().to_owned())),
            Some(b"indexes") => Err(self.differs_from(&result.next().unwrap_or_default())),
            _ => Err(Error::malformed("result")),
        }
    }

    fn differs_from(&self, stored: &[u8]) -> Error {
        let found = String::from_utf8_lossy(stored).into_owned();
        Error::IndexesDiffer { name: self.log().name().to_owned(), found, wanted: self.indexes.to_string() }
    }
}

fn count(result: &mut Parts) -> Result<usize> {
    result.next().and_then(|count| codec::parse(&count)).ok_or_else(|| Error::malformed("count"))
}

/// What one load covers: the values with a prefix, or one value, as [`ALL`] followed by its id.
#[derive(Clone)]
pub(super) struct Load {
    pub store: Store,
    pub subject: Vec<u8>,
}

impl Loadable for Load {
    fn log(&self) -> &Log {
        self.store.log()
    }

    fn id(&self) -> &[u8] {
        &self.subject
    }

    async fn lease_call(&self, verb: &str, holder: &str) -> Result<Option<String>> {
        let mut call = self.store.call(verb);
        call.arg(self.id()).arg(holder);
        self.store.run(ConnectionKind::Control, &call).await
    }
}
