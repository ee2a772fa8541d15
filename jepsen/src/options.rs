//! The options of a run, and the faults and workloads that they select.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::faults::{self, Fault, Need, Timing};
use crate::workloads::{self, Workload};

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
    /// Records a second from each producer
    #[arg(long, default_value_t = 40, value_name = "N", value_parser = clap::value_parser!(u32).range(20..=5_000))]
    pub(crate) rate: u32,
    /// An rsc-coordinator to test in place of the one built into this program
    #[arg(long, value_name = "PATH", value_parser = program)]
    pub(crate) coordinator: Option<PathBuf>,
    /// Where each run makes a directory for its history, report and logs
    #[arg(long, default_value = "jepsen-runs", value_name = "DIR")]
    pub(crate) out: PathBuf,
}

fn fault_names() -> PossibleValuesParser {
    let each = faults::all().map(|fault| PossibleValue::new(fault.name).help(fault.about));
    PossibleValuesParser::new(each.chain([PossibleValue::new(EVERY).help("every fault that can run")]))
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

impl Options {
    pub(crate) fn workloads(&self) -> Vec<&'static Workload> {
        workloads::ALL
            .iter()
            .filter(|it| self.workloads.is_empty() || lists(&self.workloads, it.name))
            .collect()
    }

    /// The selected faults that can run. One that was named and cannot is an error.
    pub(crate) fn faults(&self, root: bool) -> Result<Vec<&'static Fault>> {
        let records = self.workloads().iter().any(|workload| workload.has_records);
        let mut selected = Vec::new();
        for fault in faults::all() {
            let lacking = fault.needs.iter().find_map(|need| match need {
                Need::Root if !root => Some("root"),
                Need::Records if !records => Some("a workload with producers and consumers"),
                _ => None,
            });
            let named = lists(&self.faults, fault.name);
            match lacking {
                Some(lacking) if named => bail!("the fault {} needs {lacking}", fault.name),
                None if named || self.faults.is_empty() || lists(&self.faults, EVERY) => selected.push(fault),
                _ => {}
            }
        }
        ensure!(!selected.is_empty(), "none of the selected faults can run");
        Ok(selected)
    }

    pub(crate) fn required(&self, selected: &[&Fault]) -> Vec<String> {
        let required =
            selected.iter().filter(|fault| !self.faults.is_empty() || fault.timing == Timing::Drill);
        required.map(|fault| fault.name.into()).collect()
    }

    /// The command line that makes the choices of the run with `seed` again.
    pub(crate) fn command(&self, seed: u64) -> String {
        let time = humantime::format_duration(self.time).to_string().replace(' ', "");
        let mut command =
            format!("rsc-jepsen run --seed {seed} --time {time} --nodes {} --rate {}", self.nodes, self.rate);
        for (flag, names) in [("faults", &self.faults), ("workloads", &self.workloads)] {
            if !names.is_empty() {
                command += &format!(" --{flag} {}", names.join(","));
            }
        }
        if let Some(path) = &self.coordinator {
            command += &format!(" --coordinator '{}'", path.display().to_string().replace('\'', r"'\''"));
        }
        command
    }
}
