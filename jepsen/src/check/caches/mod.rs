//! **caches**: a read gives only what was put or loaded for its query, and nothing that a finished write had replaced, a slow
//! loader's value included. One caller at a time loads a key, and at rest the copies and the index agree with Redis.
//!
//! A miss is always right, since an invalidation may run twice. A read that meets a loss of data or a switchover may be stale.
//! Afterwards only the writes that an erasure may have taken no longer count.

mod model;
#[cfg(test)]
mod tests;

use std::time::Duration;

use rsc_toolkit::limits::{LOAD_LEASE, NEAR_STALENESS};

use self::model::{Cache, Load, Read, Value, Write, caches_in};
use super::finding::Finding;
use super::index::Index;
use crate::history::{CacheName, Event, Item, ProcessId, Query, Time};
use crate::limits::{CLOCK_SLACK, MIN_HITS, MIN_LOADS, PEERS};

const INVENTED: &str = "a read gave a value that nobody put or loaded";
const MISPLACED: &str = "a read gave a value of another key or term, or two of one key";
const STALE: &str = "a read gave a value that had been replaced";
const SLOW_LOADER: &str = "a load was stored over a later write";
const EXPIRED: &str = "a read gave a value past its TTL";
const TWO_LOADERS: &str = "two callers loaded one key at once";
const DIFFERS: &str = "the copies or the index differ from Redis at rest";

fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

fn check_read(cache: &Cache<'_>, read: &Read<'_>, index: &Index, finding: &mut Finding) {
    for (position, &item @ Item(key, source)) in read.items.iter().enumerate() {
        let mut violate = |kind, refs: &[_]| {
            let summary = format!("{} got {source} for {:?}", index.process_name(read.call.0), read.query);
            finding.violate(kind, summary, refs.iter().copied().chain([Some(read.began), Some(read.ended)]));
        };
        let fits = match read.query {
            Query::Key(wanted) | Query::Near(wanted) => key == wanted,
            Query::Term(term) => item.term() == term,
        };
        if !fits || read.items[..position].iter().any(|other| other.0 == key) {
            violate(MISPLACED, &[]);
        }
        let value = cache.values.get(&source);
        let Some(value) = value.filter(|it| it.key == key && it.refused.is_none() && it.began < read.ended)
        else {
            violate(INVENTED, &[value.and_then(|it| it.refused)]);
            continue;
        };
        let expires = value.settled.zip(value.ttl).map(|(put, ttl)| put.at + micros(ttl + CLOCK_SLACK));
        if expires.is_some_and(|expires| read.began.at > expires) {
            violate(EXPIRED, &[Some(value.began), value.settled]);
        }
        if let Some(write) = replacement(cache, (source.0, value), read, index) {
            let kind = if value.ttl.is_some() { STALE } else { SLOW_LOADER };
            let ended = value.settled.or(value.given_up);
            violate(kind, &[Some(value.began), ended, Some(write.began), Some(write.confirmed)]);
        }
    }
}

/// A write that came after a process's value, and that the read had to see.
fn replacement(
    cache: &Cache<'_>,
    (writer, value): (ProcessId, &Value),
    read: &Read<'_>,
    index: &Index,
) -> Option<Write> {
    let behind = if matches!(read.query, Query::Near(_)) { micros(NEAR_STALENESS) } else { 0 };
    if index.meets_incident(read.began.at.saturating_sub(behind), read.ended.at) {
        return None;
    }
    let erasures = index.incidents.iter().filter(|it| it.scope.erases && it.began < read.ended);
    let safe_from = erasures.map(|it| it.end()).max().unwrap_or(0);
    let reader = Some(read.call.0);
    // A put in doubt may still run after anybody else's write.
    [(None, value.settled), (reader, value.settled), (Some(writer), value.given_up)].into_iter().find_map(
        |(by, after)| {
            let seen_until = read.began.at.saturating_sub(if by == reader { 0 } else { behind });
            let (write, after) = (cache.last_write(value.key, by, seen_until)?, after?);
            (write.began > after && write.began.at >= safe_from).then_some(write)
        },
    )
}

/// A loader has its lease from some time after its call began, and for [`LOAD_LEASE`] even if it dies.
fn check_loaders(cache: &Cache<'_>, index: &Index, finding: &mut Finding) {
    let mut running = Vec::<&Load>::new();
    for load in &cache.loads {
        let has_lease = |it: &Load| load.began.at < it.called.at + micros(LOAD_LEASE - CLOCK_SLACK);
        running.retain(|it| has_lease(it) && it.ended.is_none_or(|ended| ended > load.began));
        for other in running.iter().filter(|it| it.key == load.key && has_lease(load)) {
            if !index.meets_incident(other.called.min(load.called).at, load.began.at) {
                let refs = [Some(other.called), Some(other.began), Some(load.began), other.ended];
                finding.violate(TWO_LOADERS, format!("key {}", load.key), refs);
            }
        }
        running.push(load);
    }
}

fn is_exercised(cache: &Cache<'_>) -> bool {
    cache.hits() >= MIN_HITS && cache.loads.len() >= MIN_LOADS
}

/// Whether each cache has had enough hits and loads.
pub(crate) fn has_enough_work(events: &[Event]) -> bool {
    caches_in(events).values().filter(|cache| is_exercised(cache)).count() == CacheName::ALL.len()
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let (mut finding, caches) = (Finding::default(), caches_in(events));
    if caches.is_empty() {
        return finding;
    }
    for (&name, cache) in &caches {
        cache.reads.iter().for_each(|read| check_read(cache, read, index, &mut finding));
        if name == CacheName::Unwritten {
            check_loaders(cache, index, &mut finding);
        }
        for &(when, _) in cache.at_rest.iter().filter(|(_, agrees)| !agrees) {
            finding.violate(DIFFERS, format!("in the cache {name:?}"), [Some(when)]);
        }
    }
    let sum = |count: fn(&Cache<'_>) -> usize| caches.values().map(count).sum::<usize>();
    let (hits, loads, at_rest) = (sum(|it| it.hits()), sum(|it| it.loads.len()), sum(|it| it.at_rest.len()));
    finding.evidence = Some(format!("{hits} hits, {loads} loads, {at_rest} comparisons at rest"));
    if !has_enough_work(events) {
        finding.doubt = Some(format!("each cache needs {MIN_HITS} hits and {MIN_LOADS} loads"));
    } else if at_rest < 2 * PEERS as usize {
        finding.doubt = Some("each peer must compare its copies and the index at rest".into());
    }
    finding
}
