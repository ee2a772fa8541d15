//! The values, writes, reads and loads of each cache, as a history has them. It judges nothing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::check::finding::with_refs;
use crate::check::model::EventRef;
use crate::history::{CacheName, CacheOp, Event, Item, Kind, ProcessId, Query, Tag, Time};

/// What a put or a loader offered to the cache.
pub(super) struct Value {
    pub(super) key: u32,
    /// Only of a put.
    pub(super) ttl: Option<Duration>,
    pub(super) began: EventRef,
    /// Any write that begins after this replaces it: the end of a put, or the start of a load.
    pub(super) settled: Option<EventRef>,
    /// When its put ended in doubt.
    pub(super) given_up: Option<EventRef>,
    /// When its put was refused, or its loader failed.
    pub(super) refused: Option<EventRef>,
}

/// A put, an invalidation or a clear that succeeded.
#[derive(Clone, Copy)]
pub(super) struct Write {
    pub(super) began: EventRef,
    pub(super) confirmed: EventRef,
}

pub(super) struct Read<'a> {
    pub(super) call: Tag,
    pub(super) query: Query,
    pub(super) began: EventRef,
    pub(super) ended: EventRef,
    pub(super) items: &'a [Item],
}

pub(super) struct Load {
    pub(super) key: u32,
    /// The start of its read.
    pub(super) called: EventRef,
    pub(super) began: EventRef,
    pub(super) ended: Option<EventRef>,
}

#[derive(Default)]
pub(super) struct Cache<'a> {
    pub(super) values: HashMap<Tag, Value>,
    pub(super) reads: Vec<Read<'a>>,
    /// In the order of their starts.
    pub(super) loads: Vec<Load>,
    /// Each comparison, and whether both sides agreed.
    pub(super) at_rest: Vec<(EventRef, bool)>,
    /// By key, or none for a clear, and by process, or none for all. One is left out if another began later and ended sooner.
    writes: HashMap<(Option<u32>, Option<ProcessId>), Vec<Write>>,
    intents: HashMap<Tag, (EventRef, &'a CacheOp)>,
    /// Positions in `loads`.
    loading: HashMap<Tag, usize>,
}

pub(super) fn caches_in(events: &[Event]) -> BTreeMap<CacheName, Cache<'_>> {
    let mut caches = BTreeMap::<_, Cache<'_>>::new();
    for (when, event) in with_refs(events) {
        if let Kind::Cache(name, op) = &event.kind {
            // An outcome without an intent has nothing to attach to.
            let _ = caches.entry(*name).or_default().add(when, op);
        }
    }
    caches
}

impl<'a> Cache<'a> {
    fn add(&mut self, when: EventRef, op: &'a CacheOp) -> Option<()> {
        let value =
            |key, ttl, settled| Value { key, ttl, began: when, settled, given_up: None, refused: None };
        match *op {
            CacheOp::Put { call, key, ttl_ms } => {
                self.intents.insert(call, (when, op));
                self.values.insert(call, value(key, Some(Duration::from_millis(ttl_ms)), None));
            }
            CacheOp::Invalidate { call, .. } | CacheOp::Read { call, .. } => {
                _ = self.intents.insert(call, (when, op))
            }
            CacheOp::Written { call } => {
                let (began, key) = match self.intents.remove(&call)? {
                    (began, &CacheOp::Put { key, .. }) => (began, Some(key)),
                    (began, &CacheOp::Invalidate { key, .. }) => (began, key),
                    _ => return None,
                };
                for by in [None, Some(call.0)] {
                    let writes = self.writes.entry((key, by)).or_default();
                    if writes.last().is_none_or(|last| last.began < began) {
                        writes.push(Write { began, confirmed: when });
                    }
                }
                self.values.get_mut(&call)?.settled = Some(when);
            }
            CacheOp::NotWritten { call } => self.values.get_mut(&call)?.refused = Some(when),
            CacheOp::InDoubt { call } => self.values.get_mut(&call)?.given_up = Some(when),
            CacheOp::Load { call, key } => {
                let called = self.intents.get(&call)?.0;
                self.values.insert(call, value(key, None, Some(when)));
                self.loading.insert(call, self.loads.len());
                self.loads.push(Load { key, called, began: when, ended: None });
            }
            CacheOp::Loaded { call, succeeds } => {
                self.loads[self.loading.remove(&call)?].ended = Some(when);
                self.values.get_mut(&call)?.refused = (!succeeds).then_some(when);
            }
            CacheOp::Got { call, ref items } => {
                let (began, &CacheOp::Read { query, .. }) = self.intents.remove(&call)? else { return None };
                self.reads.push(Read { call, query, began, ended: when, items });
            }
            CacheOp::AtRest { ref copy, ref redis } => self.at_rest.push((when, copy == redis)),
        }
        Some(())
    }

    /// Of the writes to a key that were confirmed before `until`, to one process or to any, the last to begin.
    pub(super) fn last_write(&self, key: u32, by: Option<ProcessId>, until: Time) -> Option<Write> {
        let last = |key| {
            let writes = self.writes.get(&(key, by))?;
            writes[..writes.partition_point(|it| it.confirmed.at < until)].last().copied()
        };
        [Some(key), None].into_iter().filter_map(last).max_by_key(|it| it.began)
    }

    /// The reads that got a value of another call.
    pub(super) fn hits(&self) -> usize {
        self.reads.iter().filter(|read| read.items.iter().any(|item| item.1 != read.call)).count()
    }
}
