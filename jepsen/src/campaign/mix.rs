//! Draws the settings of a run from its seed.
//!
//! Each setting goes through its values in an order that is shuffled anew for each round. So a short campaign has every
//! value about as often, and no two settings move in step.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use rsc_protocol::StreamFormat;

use crate::load::Load;
use crate::options::Options;
use crate::world::Topology;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Size {
    /// The defaults
    Ordinary,
    /// --rate 300
    Fast,
    /// --shards 300 --rate 50
    Wide,
    /// --large 2
    Large,
}

impl Size {
    fn load(self) -> Load {
        match self {
            Self::Ordinary => Load::ORDINARY,
            Self::Fast => Load { rate: 300, ..Load::ORDINARY },
            Self::Wide => Load { shards: 300, rate: 50, ..Load::ORDINARY },
            Self::Large => Load { large: 2, ..Load::ORDINARY },
        }
    }
}

/// The name of each setting that was drawn, and its value in words.
pub(super) type Settings = Vec<(&'static str, String)>;

/// What there is to draw from. Each choice has its name.
pub(super) struct Mix {
    base: Options,
    servers: Vec<(String, Option<String>)>,
    clients: Vec<(String, Vec<String>)>,
    sizes: Vec<(String, Load)>,
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap_or_default().get_name().into()
}

/// Such as `Valkey 9.0.1`.
fn version_of(server: &str) -> Result<String> {
    let ask = || {
        let output = Command::new(server).arg("--version").output()?;
        ensure!(output.status.success(), "it ended with {}", output.status);
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text.split(' ').find_map(|word| word.strip_prefix("v=")).context("it names none")?;
        Ok(format!("{} {version}", text.split(' ').next().unwrap_or_default()))
    };
    ask().with_context(|| format!("cannot get the version of the server {server}"))
}

/// Half of the runs have all the clients together, and the others one alone.
fn client_choices(given: &[String]) -> Vec<(String, Vec<String>)> {
    if given.is_empty() {
        return vec![("rust".into(), Vec::new())];
    }
    let alone = given.iter().map(|client| (client.clone(), vec![client.clone()]));
    let together = if given.len() > 1 { given.len() } else { 0 };
    alone.chain(std::iter::repeat_n(("all together".into(), given.to_vec()), together)).collect()
}

/// Puts two clients in Rust beside each in another language. A driver gets every record through a pipe, and under a heavy
/// load two cores cannot keep up with more of them.
fn mostly_rust(clients: Vec<String>, seed: u64) -> Vec<String> {
    let drivers = clients.into_iter().filter(|client| client != "rust");
    let mut clients = Vec::from_iter(drivers.flat_map(|driver| [driver, "rust".into(), "rust".into()]));
    Rng::with_seed(seed).shuffle(&mut clients);
    clients
}

struct Draw {
    seed: u64,
    settings: Settings,
}

impl Draw {
    fn one<T: Clone>(&mut self, setting: &'static str, choices: &[(impl AsRef<str>, T)]) -> T {
        let (mut order, count) = (Vec::from_iter(choices), choices.len() as u64);
        let mut of_round = Rng::with_seed(self.seed / count);
        Rng::with_seed(of_round.u64(..) ^ self.settings.len() as u64).fork().shuffle(&mut order);
        let (name, value) = order[(self.seed % count) as usize];
        self.settings.push((setting, name.as_ref().into()));
        value.clone()
    }
}

impl Mix {
    pub(super) fn new(base: &Options, other_servers: &[String], sizes: &[Size]) -> Result<Self> {
        let servers = [base.redis_server()].into_iter().chain(other_servers.iter().map(|it| Some(&**it)));
        let named = |server: Option<&str>| {
            Ok((version_of(server.unwrap_or("redis-server"))?, server.map(String::from)))
        };
        let sizes = if sizes.is_empty() { Size::value_variants() } else { sizes };
        Ok(Self {
            base: base.clone(),
            servers: servers.map(named).collect::<Result<_>>()?,
            clients: client_choices(&base.clients),
            sizes: sizes.iter().map(|size| (name_of(size), size.load())).collect(),
        })
    }

    pub(super) fn draw(&self, seed: u64) -> (Options, Settings) {
        let (mut options, mut draw) = (self.base.clone(), Draw { seed, settings: Vec::new() });
        options.load = draw.one("size", &self.sizes);
        options.format =
            draw.one("format", &[("plain", StreamFormat::Plain), ("packed", StreamFormat::Packed)]);
        options.redis =
            draw.one("redis", &[Topology::Cluster, Topology::Sentinel].map(|it| (name_of(&it), it)));
        options.replicas = draw.one("replicas", &[("1", 1), ("2", 2)]);
        options.redis_server = draw.one("server", &self.servers);
        options.clients = draw.one("clients", &self.clients);
        if options.load.rate > Load::ORDINARY.rate {
            options.clients = mostly_rust(options.clients, seed);
        }
        (options, draw.settings)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use clap::Parser;

    use super::*;

    fn options(command: &str) -> Options {
        let words = command.split(' ').map(|word| word.trim_matches('\''));
        let crate::Command::Run(options) = crate::Command::parse_from(words) else { panic!("{command}") };
        options
    }

    fn mix() -> Mix {
        let mut mix =
            Mix::new(&options("j run --client rust --client java --client python"), &[], &[]).unwrap();
        mix.servers = ["a", "b", "c"].map(|name| (name.into(), Some(name.into()))).into();
        mix
    }

    #[test]
    fn twelve_runs_in_a_row_have_every_value_as_often() {
        let (mix, mut counts) = (mix(), HashMap::<_, u32>::new());
        (120..132).flat_map(|seed| mix.draw(seed).1).for_each(|it| *counts.entry(it).or_default() += 1);
        for ((setting, value), count) in &counts {
            let values = if value == "all together" {
                2
            } else {
                HashMap::from([("size", 4), ("server", 3), ("clients", 6)]).get(setting).copied().unwrap_or(2)
            };
            assert_eq!(count * values, 12, "{setting} {value}");
        }
        assert_eq!(counts.len(), 17);
    }

    #[test]
    fn every_two_values_meet_and_each_meets_the_faults_that_lose_writes() {
        let (mix, mut pairs, mut lossy) = (mix(), HashSet::new(), HashSet::new());
        for seed in 0..240 {
            let settings = mix.draw(seed).1;
            for (index, one) in settings.iter().enumerate() {
                pairs.extend(settings[..index].iter().map(|other| (one.clone(), other.clone())));
            }
            lossy.extend(
                settings.into_iter().filter(|_| seed.is_multiple_of(crate::limits::DESTRUCTIVE_ONE_IN)),
            );
        }
        // The settings have 4, 2, 2, 2, 3 and 4 values.
        assert_eq!((pairs.len(), lossy.len()), (118, 17));
    }

    #[test]
    fn the_printed_command_has_all_that_was_drawn() {
        let drawn =
            |it: Options| (it.load, it.format, name_of(&it.redis), it.replicas, it.redis_server, it.clients);
        let mix = mix();
        for seed in 0..12 {
            let run = mix.draw(seed).0;
            assert_eq!(drawn(options(&run.command(seed))), drawn(run));
        }
    }

    #[test]
    fn a_heavy_run_keeps_its_languages_among_twice_as_many_clients_in_rust() {
        let mut clients = mostly_rust(["rust", "java", "python"].map(String::from).into(), 1);
        clients.sort();
        assert_eq!(clients, ["java", "python", "rust", "rust", "rust", "rust"]);
    }

    #[test]
    fn a_server_that_is_none_is_refused_before_any_run() {
        let error = Mix::new(&options("j run"), &["/bin/true".into()], &[]).err().unwrap();
        assert_eq!(format!("{error:#}"), "cannot get the version of the server /bin/true: it names none");
    }
}
