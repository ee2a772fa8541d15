//! The findings of `rscctl doctor`, and its advice for Redis's errors.

use rsc_redis::ErrorKind;
use serde::Serialize;

use crate::terminal::{self, word};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    /// It works now, and puts records at risk or will get worse.
    Warning,
    /// Clients fail now, or Redis may drop records by itself.
    Problem,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) check: &'static str,
    pub(super) level: Level,
    message: String,
    advice: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Report(pub(super) Vec<Finding>);

impl Report {
    pub(super) fn add(
        &mut self,
        check: &'static str,
        level: Level,
        message: impl Into<String>,
        advice: impl Into<String>,
    ) {
        self.0.push(Finding { check, level, message: message.into(), advice: Some(advice.into()) });
    }

    /// Notes that a check ran, unless it found something.
    pub(super) fn passed(&mut self, check: &'static str, message: impl Into<String>) {
        if self.0.iter().all(|finding| finding.check != check) {
            self.0.push(Finding { check, level: Level::Ok, message: message.into(), advice: None });
        }
    }

    pub(super) fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|finding| finding.level == level).count()
    }

    pub(super) fn text(&self) -> String {
        terminal::columns(self.0.iter().flat_map(|Finding { check, level, message, advice }| {
            let advice = advice.iter().map(|advice| [String::new(), String::new(), format!("-> {advice}")]);
            std::iter::once([word(level), (*check).into(), message.clone()]).chain(advice)
        }))
    }
}

/// What to do about an error that Redis gave the coordinators, if `problem` quotes one.
pub(super) fn advice_for(problem: &str) -> Option<&'static str> {
    use ErrorKind::*;
    Some(match ErrorKind::quoted_in(problem)? {
        Auth => "give the coordinators Redis's current user and password; the data in Redis is not at fault",
        Permission => "give the coordinators' Redis user its ACL from docs/guides/redis.md",
        Tls => "set the coordinators' --redis-ca to the PEM file of the server's authority",
        Unreachable | Disconnected | Timeout => "check that Redis runs, and that the coordinators reach it",
        Unavailable => "wait if Redis is loading or failing over, and otherwise look in its log",
        OutOfMemory => "raise Redis's maxmemory, or let the groups catch up",
        WrongType => "rename that key, which another program made; the leader then rebuilds the shard",
        _ => return None,
    })
}
