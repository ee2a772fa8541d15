//! Our clients in other languages against their peers. This file runs the rounds, and a language's file says which.

pub(super) mod java;
pub(super) mod python;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::flow::program::{Job, Program, Records, Round};
use crate::report::{Comparison, Measure, Report, quantile};

const ROUNDS: usize = 3;

/// The variants of our side: a handler for each record, or also one for a batch.
const RECORDS: &[&str] = &["records"];
const EITHER_HANDLER: &[&str] = &["records", "batches"];

/// What is done, its job, and the ways in which our side can do it.
type Task = (&'static str, Job, &'static [&'static str]);

/// A peer. In each round, the fastest of its variants counts.
#[derive(Clone, Copy)]
struct Baseline {
    side: &'static str,
    variants: &'static [&'static str],
    target: Option<f64>,
}

impl Baseline {
    /// One that is used in one way, and sets no target.
    const fn new(side: &'static str) -> Self {
        Self { side, variants: &[""], target: None }
    }

    fn target(self, ratio: impl Into<Option<f64>>) -> Self {
        Self { target: ratio.into(), ..self }
    }

    fn rounds(&self, job: Job) -> impl Iterator<Item = Round> {
        self.variants.iter().map(move |&variant| Round { side: self.side, job, variant })
    }
}

/// One language's rows of a report.
struct Rows<'a> {
    bench: &'a Bench,
    program: &'a Program<'a>,
    /// Our clients, by their names as sides.
    clients: &'static [&'static str],
    rows: Vec<Comparison>,
}

impl<'a> Rows<'a> {
    fn new(bench: &'a Bench, program: &'a Program<'a>, clients: &'static [&'static str]) -> Self {
        Self { bench, program, clients, rows: Vec::new() }
    }

    fn ours(&self, job: Job, ways: &'static [&'static str]) -> Vec<Round> {
        let each_way = |&side| ways.iter().map(move |&variant| Round { side, job, variant });
        self.clients.iter().flat_map(each_way).collect()
    }

    /// What tells one of our rounds from the others.
    fn label(&self, what: String, round: Round) -> String {
        let client = if self.clients.len() > 1 { format!(", {}", round.side) } else { String::new() };
        what + &client + if round.variant == "batches" { ", in batches" } else { "" }
    }

    /// Runs every side `times`, and counts nothing.
    async fn warm_up(&self, times: usize, task: Task, records: &Records, peers: &[Baseline]) -> Result<()> {
        let (_, job, ways) = task;
        let mut rounds = self.ours(job, ways);
        rounds.extend(peers.iter().flat_map(|peer| peer.rounds(job)));
        for _ in 0..self.bench.pick(0, times) {
            self.each(&rounds, records).await?;
        }
        Ok(())
    }

    /// Each round's seconds.
    async fn each(&self, rounds: &[Round], records: &Records) -> Result<Vec<Vec<f64>>> {
        let mut answers = Vec::new();
        for &round in rounds {
            answers.push(self.program.run(round, records).await?);
        }
        Ok(answers)
    }

    /// Adds a `row` for each peer, each of our rounds and each figure, which is a name and a quantile of the seconds.
    async fn compare(
        &mut self,
        (_, job, ways): Task,
        records: &Records,
        peers: &[Baseline],
        figures: &[(String, f64)],
        row: impl Fn(String, &str, Option<f64>, Vec<(f64, f64)>) -> Result<Comparison>,
    ) -> Result<()> {
        let ours = self.ours(job, ways);
        let theirs = Vec::from_iter(peers.iter().flat_map(|peer| peer.rounds(job)));
        let run = async |rounds| self.each(rounds, records).await;
        let rounds =
            self.bench.interleave(ROUNDS, async || run(&ours).await, async || run(&theirs).await).await?;
        for peer in peers {
            for (index, &round) in ours.iter().enumerate() {
                for (what, share) in figures {
                    let time = |seconds: &Vec<f64>| quantile(seconds.iter().copied(), *share);
                    let best = |answers: &[Vec<f64>]| {
                        let own = theirs.iter().zip(answers).filter(|(round, _)| round.side == peer.side);
                        quantile(own.map(|(_, seconds)| time(seconds)), 0.0)
                    };
                    let times = rounds.iter().map(|(ours, theirs)| (time(&ours[index]), best(theirs)));
                    let against = self.program.baseline(peer.side)?;
                    self.rows.push(row(
                        self.label(what.clone(), round),
                        against,
                        peer.target,
                        times.collect(),
                    )?);
                }
            }
        }
        Ok(())
    }

    /// Adds the records a second of each of our clients and ways, against each peer.
    async fn rates(&mut self, task: Task, records: &Records, peers: &[Baseline]) -> Result<()> {
        let count = records.load.records as f64;
        let row = |what, against: &str, target, times: Vec<(f64, f64)>| {
            Measure::rate(what, "records/s", against).target(target).by(&times, |seconds| count / seconds)
        };
        let size = match records.load.bytes {
            bytes @ ..1024 => format!("{bytes} B"),
            bytes => format!("{} KiB", bytes >> 10),
        };
        self.compare(task, records, peers, &[(format!("{}, {size}", task.0), 1.0)], row).await
    }

    /// Adds the time from send to handler of each of our clients, against each peer.
    async fn latency(&mut self, records: &Records, peers: &[Baseline]) -> Result<()> {
        let task = ("Send to handler", Job::Latency, RECORDS);
        let row = |what, against: &str, target, times: Vec<(f64, f64)>| {
            Measure::cost(what, "ms", against).target(target).by(&times, |seconds| seconds * 1e3)
        };
        let figures = [("p50", 0.5), ("p99", 0.99)].map(|(name, at)| (format!("{}, {name}", task.0), at));
        self.compare(task, records, peers, &figures, row).await
    }

    fn report(self) -> Result<Report> {
        report(self.rows)
    }
}

fn report(rows: Vec<Comparison>) -> Result<Report> {
    let mut rows = rows.into_iter();
    let headline = Report::new(rows.next().context("nothing was measured")?);
    Ok(rows.fold(headline, Report::and))
}
