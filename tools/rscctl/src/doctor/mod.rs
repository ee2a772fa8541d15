//! `rscctl doctor`: looks for what loses records or stops clients, and says what to do about it.
//!
//! It changes nothing. What it cannot look at is itself a finding, and the other checks still run.

mod categories;
mod groups;
mod servers;
mod streams;

use anyhow::{Result, ensure};
use rsc::api::{Condition, Health};
use rsc_shard::{ErrorKind, Shards, Topology};
use serde::Serialize;
use serde_json::json;

use crate::connection::Connection;
use crate::terminal::{self, Format, count, word};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// It works now, and puts records at risk or will get worse.
    Warning,
    /// Clients fail now, or Redis may drop records by itself.
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    advice: Option<String>,
}

#[derive(Debug, Default)]
struct Report(Vec<Finding>);

impl Report {
    fn add(
        &mut self,
        check: &'static str,
        level: Level,
        message: impl Into<String>,
        advice: impl Into<String>,
    ) {
        self.0.push(Finding { check, level, message: message.into(), advice: Some(advice.into()) });
    }

    /// Notes that a check ran, unless it found something.
    fn passed(&mut self, check: &'static str, message: impl Into<String>) {
        if self.0.iter().all(|finding| finding.check != check) {
            self.0.push(Finding { check, level: Level::Ok, message: message.into(), advice: None });
        }
    }

    fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|finding| finding.level == level).count()
    }

    fn text(&self) -> String {
        terminal::columns(self.0.iter().flat_map(|Finding { check, level, message, advice }| {
            let advice = advice.iter().map(|advice| [String::new(), String::new(), format!("-> {advice}")]);
            std::iter::once([word(level), (*check).into(), message.clone()]).chain(advice)
        }))
    }
}

pub(crate) async fn run(connection: &Connection, format: Format) -> Result<()> {
    let mut report = Report::default();
    let redis = match reach_redis(connection).await {
        Ok((shards, topology)) => {
            servers::check(&mut report, &topology.primaries);
            Some((shards, topology))
        }
        Err(error) => {
            let (check, advice) = redis_advice(error.downcast_ref().map(rsc_shard::Error::kind));
            report.add(check, Level::Problem, format!("{error:#}"), advice);
            None
        }
    };
    if let Err(error) = check_cluster(&mut report, connection, redis.as_ref()).await {
        let advice = crate::next_step(&error).unwrap_or("fix that and run this again to check the streams");
        report.add("coordinators", Level::Problem, format!("{error:#}"), advice);
    }

    let (problems, warnings) = (report.count(Level::Problem), report.count(Level::Warning));
    format.show(&json!({ "problems": problems, "warnings": warnings, "findings": report.0 }), || {
        format!("{}\n\n{}, {}.", report.text(), count(problems, "problem"), count(warnings, "warning"))
    })?;
    ensure!(problems == 0, "found {}", count(problems, "problem"));
    Ok(())
}

async fn reach_redis(connection: &Connection) -> Result<(Shards, Topology)> {
    let redis = connection.direct_redis()?;
    let topology = redis.diagnose().await?;
    Ok((Shards::new(redis), topology))
}

fn redis_advice(kind: Option<ErrorKind>) -> (&'static str, &'static str) {
    match kind {
        Some(ErrorKind::Unsupported) => ("version", "use Redis 7.0 or later, or Valkey 7.2 or later"),
        Some(ErrorKind::Auth) => ("redis", "put the right user and password in RSC_REDIS"),
        Some(ErrorKind::Permission) => ("redis", "give the user the clients' ACL from docs/guides/redis.md"),
        Some(ErrorKind::Tls) => ("redis", "set RSC_REDIS_CA to the PEM file of the server's authority"),
        _ => ("redis", "check that Redis runs, and that RSC_REDIS names it"),
    }
}

/// What to do about an error that Redis gave the coordinators, if `problem` quotes one.
fn advice_for(problem: &str) -> Option<&'static str> {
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

async fn check_cluster(
    report: &mut Report,
    connection: &Connection,
    redis: Option<&(Shards, Topology)>,
) -> Result<()> {
    let admin = connection.admin().await?;
    let health = admin.health().await?;
    check_health(report, &health);
    if health.r#loop != Condition::Down {
        streams::check(report, &admin, redis).await?;
        groups::check(report, &admin).await?;
        if let Some((shards, topology)) = redis {
            categories::check(report, &admin, shards.redis(), &topology.primaries).await?;
        }
    }
    Ok(())
}

fn check_health(report: &mut Report, health: &Health) {
    let advice = match (health.r#loop, health.redis) {
        (Condition::Down, _) => Some("start a majority of the nodes; `rscctl cluster status` shows them"),
        (_, Condition::Down) => Some("check that Redis runs, and the coordinators' --redis and --redis-ca"),
        (Condition::Degraded, _) => Some("remove the cause; the leader keeps trying, and needs no restart"),
        _ => None,
    };
    if let Some(advice) = advice {
        let mut problems = health.problems.iter().flatten().map(String::as_str).peekable();
        let unexplained = problems.peek().is_none().then_some("their health is not UP");
        for problem in problems.chain(unexplained) {
            report.add("coordinators", Level::Problem, problem, advice_for(problem).unwrap_or(advice));
        }
    }
    report.passed("coordinators", "a leader has a quorum and reaches Redis");
    if let Some(loss) = health.losses.iter().flatten().last() {
        let times = count(health.loss_count, "time");
        report.add(
            "losses",
            Level::Warning,
            format!("Redis has lost data {times}, last at {:.0}: {}", loss.found_at, loss.cause),
            "send again what was produced just before then; persistence and replicas prevent it",
        );
    }
}
