//! The options of a run, and the faults and workloads that they select.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rsc_protocol::StreamFormat;

use crate::faults::{self, Fault, Need, Timing};
use crate::input::Input;
use crate::limits::DESTRUCTIVE_ONE_IN;
use crate::load::Load;
use crate::workloads::{self, Workload};
use crate::world::Topology;

const EVERY: &str = "all";

#[derive(Clone, clap::Args)]
pub(crate) struct Options {
    /// Decides the faults, their targets and the keys [default: random]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// How long faults strike. Required faults that have not taken hold by then come after it
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) time: Duration,
    /// Use only these faults, and require each to take hold [default: any, as time allows]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', ignore_case = true, value_parser = fault_names())]
    faults: Vec<String>,
    /// Run only these workloads [default: every one]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', ignore_case = true, value_parser = workload_names())]
    workloads: Vec<String>,
    /// Coordinator nodes
    #[arg(long, default_value = "3", value_parser = PossibleValuesParser::new(["3", "5", "7"]).try_map(|n| n.parse::<u64>()))]
    pub(crate) nodes: u64,
    /// The kind of Redis
    #[arg(long, value_enum, ignore_case = true, default_value_t = Topology::Cluster)]
    pub(crate) redis: Topology,
    /// The redis-server or valkey-server to run [default: redis-server]
    #[arg(long, value_name = "PROGRAM", env = "RSC_REDIS_SERVER")]
    pub(crate) redis_server: Option<String>,
    /// Replicas for each Redis primary
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=2))]
    pub(crate) replicas: u8,
    /// The minReplicas of every stream, category and toolkit client [default: the product's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=2))]
    min_replicas: Option<u8>,
    /// The format in which the streams and the event store's feed start
    #[arg(long, default_value = "plain", ignore_case = true, value_parser = formats())]
    pub(crate) format: StreamFormat,
    #[command(flatten)]
    pub(crate) load: Load,
    /// JSON Lines for one more producer of the records workload. The run lasts until it has sent them all
    #[arg(long, value_name = "FILE", requires = "key_field")]
    input: Option<PathBuf>,
    /// The field of each line that is its key
    #[arg(long, value_name = "FIELD", requires = "input")]
    key_field: Option<String>,
    /// Lines of the input a second
    #[arg(long, default_value_t = 400, value_name = "N", requires = "input", value_parser = clap::value_parser!(u32).range(20..=5_000))]
    input_rate: u32,
    /// An rsc-coordinator to test in place of the one built into this program
    #[arg(long, value_name = "PATH", value_parser = program)]
    pub(crate) coordinator: Option<PathBuf>,
    /// `rust`, or the command of a driver in another language. Producers and consumers take those given in turn
    #[arg(long = "client", value_name = "COMMAND")]
    pub(crate) clients: Vec<String>,
    /// Where each run makes a directory for its history, report and logs
    #[arg(long, default_value = "jepsen-runs", value_name = "DIR")]
    pub(crate) out: PathBuf,
}

fn fault_names() -> PossibleValuesParser {
    let each = faults::all().map(|fault| PossibleValue::new(fault.name).help(fault.about));
    PossibleValuesParser::new(
        each.chain([PossibleValue::new(EVERY).help("every fault that can run and loses no write")]),
    )
}

fn formats() -> impl TypedValueParser<Value = StreamFormat> {
    PossibleValuesParser::new(["plain", "packed"]).map(|name| {
        if name.eq_ignore_ascii_case("packed") { StreamFormat::Packed } else { StreamFormat::Plain }
    })
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(workloads::ALL.iter().map(|it| PossibleValue::new(it.name).help(it.about)))
}

fn program(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Options {
    pub(crate) fn input(&self) -> Result<Option<Input>> {
        let Some((file, key_field)) = self.input.clone().zip(self.key_field.clone()) else { return Ok(None) };
        ensure!(self.workloads().iter().any(|it| it.name == "records"), "--input needs the workload records");
        Ok(Some(Input { file, key_field, rate: self.input_rate }))
    }

    pub(crate) fn redis_server(&self) -> Option<&str> {
        self.redis_server.as_deref().filter(|program| !program.is_empty())
    }

    pub(crate) fn min_replicas(&self) -> Result<Option<u32>> {
        ensure!(self.min_replicas <= Some(self.replicas), "--min-replicas is more than --replicas");
        Ok(self.min_replicas.map(u32::from))
    }

    pub(crate) fn workloads(&self) -> Vec<&'static Workload> {
        workloads::ALL
            .iter()
            .filter(|it| self.workloads.is_empty() || lists(&self.workloads, it.name))
            .collect()
    }

    /// The selected faults that can run. One that was named and cannot is an error.
    pub(crate) fn faults(&self, root: bool, seed: u64) -> Result<Vec<&'static Fault>> {
        let records = self.workloads().iter().any(|workload| workload.has_records);
        let runs = |name| self.workloads().iter().any(|it| it.name == name);
        let mut selected = Vec::new();
        for fault in faults::all() {
            let lacking = fault.needs.iter().find_map(|need| match need {
                Need::Root if !root => Some("root"),
                Need::Records if !records => Some("a workload with producers and consumers"),
                Need::Cluster if self.redis != Topology::Cluster => Some("--redis cluster"),
                Need::Sentinel if self.redis != Topology::Sentinel => Some("--redis sentinel"),
                Need::SpareReplica if self.replicas < 2 || self.min_replicas == Some(2) => {
                    Some("--replicas 2, and a --min-replicas below that")
                }
                Need::Keys if !runs("keys") => Some("the workload keys"),
                Need::Pipeline if !runs("pipeline") => Some("the workload pipeline"),
                Need::Toolkit if !runs("toolkit") => Some("the workload toolkit"),
                Need::EventStore if !runs("event-store") => Some("the workload event-store"),
                _ => None,
            });
            let named = lists(&self.faults, fault.name);
            let implied = match fault.timing.loses_writes() {
                true => self.faults.is_empty() && seed.is_multiple_of(DESTRUCTIVE_ONE_IN),
                false if fault.timing == Timing::LongDrill => lists(&self.faults, EVERY),
                false => self.faults.is_empty() || lists(&self.faults, EVERY),
            };
            match lacking {
                Some(lacking) if named => bail!("the fault {} needs {lacking}", fault.name),
                None if named || implied => selected.push(fault),
                _ => {}
            }
        }
        ensure!(!selected.is_empty(), "none of the selected faults can run");
        Ok(selected)
    }

    pub(crate) fn required(&self, selected: &[&Fault]) -> Vec<String> {
        let required = selected.iter().filter(|fault| {
            !self.faults.is_empty() || fault.timing == Timing::Drill || fault.timing.loses_writes()
        });
        required.map(|fault| fault.name.into()).collect()
    }

    /// The command line that makes the choices of the run with `seed` again.
    pub(crate) fn command(&self, seed: u64) -> String {
        let time = humantime::format_duration(self.time).to_string().replace(' ', "");
        let Load { rate, shards, large } = self.load;
        let mut command =
            format!("rsc-jepsen run --seed {seed} --time {time} --nodes {} --rate {rate}", self.nodes);
        command.extend((shards != Load::ORDINARY.shards).then(|| format!(" --shards {shards}")));
        command.extend((large > 0).then(|| format!(" --large {large}")));
        let redis = self.redis.to_possible_value().unwrap_or_default();
        command += &format!(" --redis {} --replicas {}", redis.get_name(), self.replicas);
        command.extend(self.redis_server().map(|program| format!(" --redis-server {}", quoted(program))));
        command.extend(self.min_replicas.map(|count| format!(" --min-replicas {count}")));
        if self.format == StreamFormat::Packed {
            command += " --format packed";
        }
        for (flag, names) in [("faults", &self.faults), ("workloads", &self.workloads)] {
            if !names.is_empty() {
                command += &format!(" --{flag} {}", names.join(","));
            }
        }
        command.extend(self.clients.iter().map(|client| format!(" --client {}", quoted(client))));
        if let Some(path) = &self.coordinator {
            command += &format!(" --coordinator {}", quoted(&path.to_string_lossy()));
        }
        if let Some((file, field)) = self.input.as_ref().zip(self.key_field.as_ref()) {
            let (file, field) = (quoted(&file.to_string_lossy()), quoted(field));
            command += &format!(" --input {file} --key-field {field} --input-rate {}", self.input_rate);
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    fn destructive_runs(words: &str) -> usize {
        let crate::Command::Run(options) = crate::Command::parse_from(words.split(' ')) else {
            panic!("{words}")
        };
        let destroys =
            |&seed: &u64| options.faults(true, seed).unwrap().iter().any(|it| it.timing.loses_writes());
        (0..20).filter(destroys).count()
    }

    #[test]
    fn most_runs_destroy_nothing_unless_asked() {
        assert_eq!(destructive_runs("j run"), 5);
        assert_eq!(destructive_runs("j run --faults all"), 0);
        assert_eq!(destructive_runs("j run --faults all,flush"), 20);
    }
}
