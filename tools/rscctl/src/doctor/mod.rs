//! `rscctl doctor`: looks for what loses records or stops clients, and says what to do about it.
//!
//! It changes nothing. Anything that it cannot reach is itself a finding, and the other checks still run.

mod categories;
mod groups;
mod producers;
mod report;
mod servers;
mod streams;

use anyhow::{Result, ensure};
use rsc::api::{Condition, Health};
use rsc_redis::{ErrorKind, Topology};
use rsc_shard::Shards;
use serde_json::json;

use self::report::{Level, Report, advice_for};
use crate::connection::Connection;
use crate::hints::hint_for;
use crate::terminal::{Format, count};

pub(crate) async fn run(connection: &Connection, format: Format) -> Result<()> {
    let mut report = Report::default();
    let redis = match reach_redis(connection).await {
        Ok((shards, topology)) => {
            servers::check(&mut report, &topology.primaries);
            Some((shards, topology))
        }
        Err(error) => {
            let (check, advice) = redis_advice(error.downcast_ref().map(rsc_redis::Error::kind));
            report.add(check, Level::Problem, format!("{error:#}"), advice);
            None
        }
    };
    if let Err(error) = check_cluster(&mut report, connection, redis.as_ref()).await {
        let advice = hint_for(&error).unwrap_or("fix that and run this again to check the streams");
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
