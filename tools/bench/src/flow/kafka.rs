//! Kafka: one KRaft node, or two brokers that each keep a copy. Its clients are `kafka/Clients.java`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc_testkit::{Port, Sandbox};

use super::peer::{Broker, installed};

const CLIENTS: &str = include_str!("../../kafka/Clients.java");
const BROKER: &str = include_str!("../../kafka/broker.properties");
/// As often as Redis syncs its append-only file.
const SYNC_EACH_SECOND: &str = "log.flush.interval.ms=1000\nlog.flush.scheduler.interval.ms=1000";
const CLUSTER_ID: &str = "cnNjLWJlbmNoLWthZmthAA";
/// The collector with the most throughput, and a heap that need not grow.
const JVM: [&str; 3] = ["-XX:+UseParallelGC", "-Xms2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
const NO_JAVA: &str = "Kafka needs a JDK of version 17 or later; install it with `tools/setup/kafka`";

/// The variant for which the clients time each record through a transactional stage.
pub(crate) const STAGE_LATENCY: &str = "latency";

/// A JVM with every jar in a directory.
pub(super) fn java(jars: &Path) -> Command {
    let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let mut command = Command::new(home.map_or("java".into(), |home| PathBuf::from(home).join("bin/java")));
    command.args(JVM).arg("-cp").arg(jars.join("*"));
    command
}

/// One node, whose rounds are a backlog through a transactional stage.
pub(crate) async fn start_for_stages() -> Result<Broker> {
    Ok(Broker { variants: ["lz4 in transactions", "zstd in transactions"], ..start(false).await? })
}

pub(crate) async fn start(durable: bool) -> Result<Broker> {
    let (jars, sandbox) = (installed("kafka", "installed.xml")?, Sandbox::new()?);
    let copies = 1 + usize::from(durable);
    let ports = (0..=copies).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
    let controller = ports[copies].address();

    let server = async |id: usize| {
        let (name, broker) = (format!("kafka-{id}"), format!("PLAINTEXT://{}", ports[id].address()));
        let (roles, listeners) = match id {
            0 => ("broker,controller", format!("{broker},CONTROLLER://{controller}")),
            _ => ("broker", broker),
        };
        let settings = [
            BROKER,
            &format!("node.id={id}\nprocess.roles={roles}\nlisteners={listeners}"),
            &format!("controller.quorum.voters=0@{controller}"),
            &format!("log.dirs={}", sandbox.path().join(&name).display()),
            &format!("offsets.topic.replication.factor={copies}\nmin.insync.replicas={copies}"),
            if durable { SYNC_EACH_SECOND } else { "" },
        ];
        let file = sandbox.path().join(format!("{name}.properties"));
        std::fs::write(&file, settings.join("\n"))?;

        let (mut format, mut serve) = (java(&jars), java(&jars));
        format.args(["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"]);
        format.args(["--cluster-id", CLUSTER_ID, "--config"]).arg(&file);
        let format = sandbox.spawn(&name, format).context(NO_JAVA)?;
        ensure!(format.wait().await?.success(), "cannot format Kafka's log:\n{}", format.log_tail());
        serve.arg("kafka.Kafka").arg(&file);
        sandbox.spawn(&name, serve)
    };
    let servers = try_join_all((0..copies).map(server)).await?;

    let (source, mut clients) = (sandbox.path().join("Clients.java"), java(&jars));
    std::fs::write(&source, CLIENTS)?;
    clients.arg(source);
    Ok(Broker { variants: ["lz4", "zstd"], clients, servers, ports, sandbox })
}
