//! Many seeds on many threads. The result does not depend on how many threads.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::coverage::Coverage;
use crate::limits::{FULL_CAMPAIGN, SHOWN_FAILURES};
use crate::promise::{Promise, Violation};
use crate::run::{Run, run};

/// The sum of many runs. It prints as a report, with the command that replays each failure shown.
#[derive(Debug, Default)]
pub struct Campaign {
    /// The seeds that were run.
    pub seeds: u64,
    /// Those that failed.
    pub failures: BTreeMap<u64, Violation>,
    /// The faults and paths that occurred.
    pub coverage: Coverage,
    steps: u64,
    lasted: Duration,
}

impl Campaign {
    /// Runs `seeds` on `jobs` threads, and starts no more of them once one has violated `until`.
    pub fn run(seeds: Range<u64>, jobs: usize, until: Option<Promise>) -> Self {
        let (next, campaign) = (AtomicU64::new(seeds.start), Mutex::new(Self::default()));
        let take = |seed| (seed < seeds.end).then(|| seed + 1);
        let work = || {
            while let Ok(seed) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
                let run = run(seed, false);
                if run.violation.as_ref().is_some_and(|violation| Some(violation.promise) == until) {
                    next.store(seeds.end, Ordering::Relaxed);
                }
                campaign.lock().expect("a run catches its own panics").add(seed, run);
            }
        };
        std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));
        campaign.into_inner().expect("a run catches its own panics")
    }

    fn add(&mut self, seed: u64, run: Run) {
        self.seeds += 1;
        self.steps += run.steps;
        self.lasted += run.lasted;
        self.coverage.add(&run.coverage);
        self.failures.extend(run.violation.map(|violation| (seed, violation)));
    }

    /// What never occurred, in a campaign long enough that everything should have.
    pub fn gaps(&self) -> Vec<&'static str> {
        if self.seeds >= FULL_CAMPAIGN { self.coverage.gaps() } else { Vec::new() }
    }
}

impl fmt::Display for Campaign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.coverage)?;
        let mut counts = BTreeMap::<Promise, usize>::new();
        for (seed, violation) in &self.failures {
            let count = counts.entry(violation.promise).or_default();
            *count += 1;
            if *count <= SHOWN_FAILURES {
                writeln!(f, "seed {seed} {violation}")?;
                writeln!(f, "  replay: cargo run --profile sim -p rsc-sim -- --replay {seed}")?;
            }
        }
        counts.iter().try_for_each(|(promise, count)| writeln!(f, "{promise}: {count} seeds failed"))?;
        self.gaps().iter().try_for_each(|gap| writeln!(f, "never occurred: {gap}"))?;
        let (seeds, steps, hours) = (self.seeds, self.steps, self.lasted.as_secs_f64() / 3600.0);
        write!(f, "{seeds} seeds, {steps} steps, {hours:.1} virtual hours, {} failed", self.failures.len())
    }
}
