//! The replicated list.

use std::sync::{Arc, LazyLock};

use rsc_redis::Script;

use super::change::{Data, Item};
use super::replica::Replica;
use super::sequence::{Sequence, json_of};
use super::structure::{spec, structure};
use crate::codec;
use crate::codec::encode_checked;
use crate::error::Result;
use crate::limits;
use crate::open::Open;
use crate::scripts::structure_script;
use crate::toolkit::Toolkit;

static LIST: LazyLock<Script> = LazyLock::new(|| structure_script(include_str!("../lua/list.lua")));

/// An index beyond the end of any list.
const END: &[u8] = b"4294967295";

impl Toolkit {
    /// Opens a list, and loads it.
    pub fn list<T: Data>(&self, name: &str) -> Open<List<T>> {
        Open::new(self, name, spec("list"), |toolkit, log| {
            Box::pin(async move { Replica::open(toolkit.queues.writer(log, &LIST)).await.map(List) })
        })
    }
}

/// A list that every process has a copy of. It is read and written as a [`Map`](crate::Map) is.
///
/// [`remove_at`](Self::remove_at) and [`replace_at`](Self::replace_at) mean the element that this copy shows at
/// the index when they are called, wherever it is by the time that Redis acts. They never hit its neighbour.
pub struct List<T: Data>(Arc<Replica<Sequence<T>>>);

structure!(List<T: Data>, changes: <usize, T>);

impl<T: Data> List<T> {
    /// The element at an index. It is an error if that one is not a `T`.
    pub fn get(&self, index: usize) -> Result<Option<Arc<T>>> {
        self.0.read().0.get(index).map(Item::value).transpose()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.read().0.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of it at one moment. It is an error if any element cannot be decoded; [`Self::elements`] gives the rest.
    pub fn snapshot(&self) -> Result<Vec<Arc<T>>> {
        self.0.read().0.iter().map(Item::value).collect()
    }

    /// Each element at one moment, or why it cannot be decoded.
    pub fn elements(&self) -> Vec<Result<Arc<T>>> {
        self.0.read().0.iter().map(Item::value).collect()
    }

    /// Adds an element at the end.
    pub async fn push_back(&self, value: T) -> Result<()> {
        self.0.write(&[b"insert", END, &encode_checked("element", &value)?]).await.map(drop)
    }

    /// Adds an element at the start.
    pub async fn push_front(&self, value: T) -> Result<()> {
        self.insert(0, value).await
    }

    /// Adds an element at an index of the list as Redis has it, or at the end if that is shorter.
    pub async fn insert(&self, index: usize, value: T) -> Result<()> {
        self.0
            .write(&[b"insert", index.to_string().as_bytes(), &encode_checked("element", &value)?])
            .await
            .map(drop)
    }

    /// Takes the first element that Redis has. No other process gets the same one.
    pub async fn pop_front(&self) -> Result<Option<T>> {
        self.pop(b"front").await
    }

    /// Takes the last element that Redis has. No other process gets the same one.
    pub async fn pop_back(&self) -> Result<Option<T>> {
        self.pop(b"back").await
    }

    async fn pop(&self, side: &[u8]) -> Result<Option<T>> {
        let result = self.0.write(&[b"pop", side]).await?;
        result.strip_prefix(b"=").map(|stored| codec::decode("removed element", json_of(stored))).transpose()
    }

    /// Removes an element and gives it, unless there is none or another call removed or replaced it first.
    pub fn remove_at(&self, index: usize) -> impl Future<Output = Result<Option<Arc<T>>>> + use<'_, T> {
        let old = self.0.read().0.get(index).cloned();
        async move {
            let Some(old) = old else { return Ok(None) };
            let wanted = codec::pack(&[index.to_string().as_bytes(), &old.stored]);
            (self.0.write(&[b"remove", &wanted]).await? == "1").then(|| old.value()).transpose()
        }
    }

    /// Replaces an element and gives it, unless there is none or another call removed or replaced it first.
    pub fn replace_at(
        &self,
        index: usize,
        value: T,
    ) -> impl Future<Output = Result<Option<Arc<T>>>> + use<'_, T> {
        let old = self.0.read().0.get(index).cloned();
        async move {
            let Some(old) = old else { return Ok(None) };
            let (index, json) = (index.to_string(), encode_checked("element", &value)?);
            let replaced = self.0.write(&[b"replace", index.as_bytes(), &old.stored, &json]).await? == "1";
            replaced.then(|| old.value()).transpose()
        }
    }

    /// Removes the elements that `remove` picks, and says how many. It spares one that is replaced meanwhile, or
    /// that cannot be decoded. Other processes may see some of the removals before the rest.
    pub async fn remove_if(&self, mut remove: impl FnMut(&T) -> bool) -> Result<usize> {
        self.0.sync().await?;
        let elements = self.0.read().0.clone();
        let picked: Vec<_> = elements
            .iter()
            .enumerate()
            .filter(|(_, item)| item.value().is_ok_and(|value| remove(&value)))
            .collect();
        // From the back, so that one removal does not shift the next.
        let mut chunks = vec![Vec::new()];
        for (index, item) in picked.into_iter().rev() {
            if chunks.last().is_some_and(|chunk| chunk.len() >= limits::BATCH_BYTES) {
                chunks.push(Vec::new());
            }
            let chunk = chunks.last_mut().expect("there is always one");
            codec::push(chunk, index.to_string().as_bytes());
            codec::push(chunk, &item.stored);
        }
        chunks.retain(|chunk| !chunk.is_empty());
        self.0.write_all(chunks.iter().map(|chunk| codec::pack(&[b"remove", chunk])).collect()).await
    }

    /// Queues a [`push_back`](Self::push_back). [`Self::flush`] reports a failure.
    pub fn queue_push_back(&self, value: T) -> Result<()> {
        self.0.queue(&[b"insert", END, &encode_checked("element", &value)?])
    }

    /// Queues a [`push_front`](Self::push_front).
    pub fn queue_push_front(&self, value: T) -> Result<()> {
        self.0.queue(&[b"insert", b"0", &encode_checked("element", &value)?])
    }
}
