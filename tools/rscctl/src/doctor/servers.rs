//! The checks of Redis's primaries. All come from `INFO`, as managed services block `CONFIG`.

use std::collections::BTreeSet;

use indicatif::HumanBytes;
use rsc_redis::Primary;

use super::report::Level::{Problem, Warning};
use super::report::Report;
use crate::limits::{MEMORY_FULL_PERCENT, MEMORY_HIGH_PERCENT};
use crate::terminal::list;

pub(super) fn check(report: &mut Report, primaries: &[Primary]) {
    version(report, primaries);
    eviction(report, primaries);
    persistence(report, primaries);
    replicas(report, primaries);
    memory(report, primaries);
    writes(report, primaries);
}

/// Names the primaries that `test` holds for, if there are any.
pub(super) fn name_primaries(primaries: &[Primary], test: impl Fn(&Primary) -> bool) -> Option<String> {
    let found = Vec::from_iter(primaries.iter().filter(|it| test(it)).map(|it| &it.address));
    (!found.is_empty()).then(|| format!("Redis at {}", list(found)))
}

/// A server that is too old has already refused the connection.
fn version(report: &mut Report, primaries: &[Primary]) {
    let versions = BTreeSet::from_iter(primaries.iter().map(|primary| &primary.version));
    if versions.len() > 1 {
        let advice = "finish the upgrade: slots and replicas cannot always move to an older version";
        report.add("version", Warning, format!("the primaries run {}", list(&versions)), advice);
    }
    report.passed("version", format!("{} is supported", list(&versions)));
}

fn eviction(report: &mut Report, primaries: &[Primary]) {
    for Primary { address, eviction_policy, .. } in primaries.iter().filter(|it| it.may_evict_any_key()) {
        let message = format!(
            "Redis at {address} has maxmemory-policy {eviction_policy}, which can evict whole shards"
        );
        report.add("eviction", Problem, message, "set maxmemory-policy to noeviction");
    }
    if let Some(redis) = name_primaries(primaries, |it| it.eviction_policy.is_empty()) {
        let advice = "make sure with your provider that it is noeviction";
        report.add("eviction", Warning, format!("{redis} does not tell its maxmemory-policy"), advice);
    }
    report.passed("eviction", "no shard can be evicted");
}

fn persistence(report: &mut Report, primaries: &[Primary]) {
    if let Some(redis) = name_primaries(primaries, |it| it.saving_fails) {
        let advice = "look for a full or read-only disk in its log; it may refuse writes until a save works";
        report.add("persistence", Problem, format!("{redis} failed its last write to disk"), advice);
    }
    if let Some(redis) = name_primaries(primaries, |it| !it.append_only) {
        let message =
            format!("{redis} has no append-only file, so a restart loses all since its last snapshot");
        report.add("persistence", Warning, message, "set appendonly to yes");
    }
    report.passed("persistence", "every primary writes an append-only file");
}

fn replicas(report: &mut Report, primaries: &[Primary]) {
    if let Some(redis) = name_primaries(primaries, |it| it.online_replicas == 0) {
        let advice = "add a replica, or bring back the one that it had";
        report.add("replicas", Warning, format!("{redis} has no online replica to fail over to"), advice);
    }
    for message in primaries.iter().filter_map(Primary::unlisted_replicas) {
        let advice = "use a redis+sentinel:// URL whose user may run SENTINEL MASTER and REPLICAS, or list the \
                      replicas in the URL, or set --min-replicas to their number";
        report.add("replicas", Warning, message, advice);
    }
    for message in primaries.iter().filter_map(Primary::hung_replicas) {
        report.add("replicas", Warning, message, "check the replica's process, its load and its network");
    }
    if let Some(redis) = name_primaries(primaries, |it| !it.wait_allowed) {
        let message = format!("{redis} refuses WAIT, so no send can wait for a replica");
        report.add("replicas", Warning, message, "add +wait to the user's ACL");
    }
}

fn memory(report: &mut Report, primaries: &[Primary]) {
    let mut fullest = 0;
    for primary @ Primary { address, used_memory, max_memory, .. } in primaries {
        let Some((limit, percent)) = max_memory.zip(memory_percent(primary)) else { continue };
        fullest = fullest.max(percent);
        if percent >= MEMORY_HIGH_PERCENT {
            let (used, limit) = (HumanBytes(*used_memory), HumanBytes(limit));
            report.add(
                "memory",
                if percent >= MEMORY_FULL_PERCENT { Problem } else { Warning },
                format!("Redis at {address} uses {used} of its maxmemory of {limit}, at which sends fail"),
                "raise maxmemory, let the groups catch up, or run `rscctl stream update STREAM --keep N`",
            );
        }
    }
    if let Some(redis) = name_primaries(primaries, |it| it.max_memory.is_none()) {
        let advice = "set maxmemory, so that a backlog makes sends wait and does not get Redis killed";
        report.add("memory", Warning, format!("{redis} has no maxmemory"), advice);
    }
    report.passed("memory", format!("the fullest primary uses {fullest}% of its maxmemory"));
}

fn writes(report: &mut Report, primaries: &[Primary]) {
    // The checks of the disk and of memory have named those two causes.
    let is_named = |it: &Primary| it.saving_fails || memory_percent(it) >= Some(MEMORY_FULL_PERCENT);
    for refusal in primaries.iter().filter(|it| !is_named(it)).filter_map(|it| it.write_refusal.as_ref()) {
        report.add("writes", Problem, refusal, "put that right; sends wait for it until their timeout");
    }
    if primaries.iter().all(|primary| primary.write_refusal.is_none()) {
        report.passed("writes", "every primary takes writes");
    }
}

fn memory_percent(primary: &Primary) -> Option<u64> {
    Some(primary.used_memory.saturating_mul(100) / primary.max_memory?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Level;

    fn findings(change: impl FnOnce(&mut Primary)) -> Vec<(&'static str, Level)> {
        let sound = Primary {
            address: "a:1".into(),
            online_replicas: 1,
            confirming_replicas: 1,
            known_replicas: 1,
            replicas_are_listed: false,
            has_had_replica: true,
            version: "8.0.0".into(),
            eviction_policy: "volatile-lru".into(),
            used_memory: 79,
            max_memory: Some(100),
            append_only: true,
            saving_fails: false,
            wait_allowed: true,
            write_refusal: None,
        };
        let (mut report, mut changed) = (Report::default(), sound.clone());
        change(&mut changed);
        check(&mut report, &[sound, changed]);
        report.0.iter().filter(|it| it.level != Level::Ok).map(|it| (it.check, it.level)).collect()
    }

    #[test]
    fn each_fault_of_one_primary_is_one_finding() {
        assert_eq!(findings(|_| {}), []);
        assert_eq!(findings(|it| it.version = "7.0.15".into()), [("version", Warning)]);
        assert_eq!(findings(|it| it.eviction_policy = "allkeys-lfu".into()), [("eviction", Problem)]);
        assert_eq!(findings(|it| it.eviction_policy.clear()), [("eviction", Warning)]);
        assert_eq!(findings(|it| it.append_only = false), [("persistence", Warning)]);
        assert_eq!(findings(|it| it.saving_fails = true), [("persistence", Problem)]);
        assert_eq!(findings(|it| it.online_replicas = 0), [("replicas", Warning)]);
        assert_eq!(
            findings(|it| (it.online_replicas, it.confirming_replicas) = (2, 2)),
            [("replicas", Warning)]
        );
        assert_eq!(findings(|it| it.confirming_replicas = 0), [("replicas", Warning)]);
        assert_eq!(findings(|it| it.write_refusal = Some("MISCONF".into())), [("writes", Problem)]);
        assert_eq!(findings(|it| it.wait_allowed = false), [("replicas", Warning)]);
        assert_eq!(findings(|it| it.max_memory = None), [("memory", Warning)]);
        assert_eq!(findings(|it| it.used_memory = 80), [("memory", Warning)]);
        assert_eq!(findings(|it| it.used_memory = 95), [("memory", Problem)]);
    }
}
