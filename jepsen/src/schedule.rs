//! Decides which faults are injected when, from the seed.
//!
//! Faults are taken from a shuffled queue, so each gets its turn. One that misses is retried alone. The schedule runs
//! for the time asked, and then on until each required fault has taken effect.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::faults::{Attempt, Fault, Need, Timing};
use crate::history::Kind;
use crate::limits::{ATTEMPTS, FAULT_MS, MID_RESHARD_MS, MIXED_PROOF_TIMEOUT, PAUSE_MS, PROOF_TIMEOUT};
use crate::world::World;

pub(crate) struct Schedule<'w> {
    world: &'w World,
    faults: &'w [&'static Fault],
    rng: Rng,
    attempts: Cell<u32>,
    began: Instant,
}

fn millis(rng: &mut Rng, range: std::ops::RangeInclusive<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

impl<'w> Schedule<'w> {
    pub(crate) fn new(world: &'w World, faults: &'w [&'static Fault], seed: u64) -> Self {
        Self { world, faults, rng: Rng::with_seed(seed), attempts: Cell::new(0), began: Instant::now() }
    }

    pub(crate) async fn run(mut self, time: Duration, required: &[String]) -> Result<()> {
        let mut queue = VecDeque::new();
        let mut given_up = HashSet::new();
        loop {
            let overtime = self.began.elapsed() >= time;
            let held = HashSet::<_>::from_iter(
                self.world.history()?.index.held_faults().into_keys().map(String::from),
            );
            let still_required =
                |fault: &Fault| required.iter().any(|it| it == fault.name) && !held.contains(fault.name);
            let once = |fault: &Fault| overtime || fault.timing == Timing::Destructive;
            let wanted =
                |fault: &&Fault| !given_up.contains(fault.name) && (!once(fault) || still_required(fault));
            if !self.faults.iter().any(wanted) {
                return Ok(());
            }
            queue.retain(wanted);
            if queue.is_empty() {
                // Once the time is up, a fault that goes beside others gets a turn of its own.
                let alone = overtime || self.faults.iter().all(|fault| fault.timing == Timing::Throughout);
                let has_turn = |fault: &&Fault| alone || fault.timing != Timing::Throughout;
                queue.extend(self.faults.iter().copied().filter(wanted).filter(has_turn));
                self.rng.shuffle(queue.make_contiguous());
            }
            let batch = self.next_batch(&mut queue);
            let results = self.round(&batch).await?;
            for (fault, _) in batch.iter().zip(results).filter(|(_, held)| !held) {
                if !self.retry_alone(fault).await? {
                    given_up.insert(fault.name);
                }
            }
        }
    }

    /// The next fault, and often one or two more to mix with it.
    fn next_batch(&mut self, queue: &mut VecDeque<&'static Fault>) -> Vec<&'static Fault> {
        let mut batch = Vec::from_iter(queue.pop_front());
        let more = [0, 0, 1, 1, 2][self.rng.usize(..5)];
        if batch.first().is_some_and(|first| first.timing == Timing::Mixed) {
            for _ in 0..more {
                let of_redis = |fault: &&Fault| fault.needs.contains(&Need::WholeRedis);
                let fits = |fault: &&Fault| !of_redis(fault) || !batch.iter().any(of_redis);
                let next = queue.iter().position(|fault| fault.timing == Timing::Mixed && fits(fault));
                batch.extend(next.and_then(|next| queue.remove(next)));
            }
        }
        batch
    }

    async fn retry_alone(&mut self, fault: &'static Fault) -> Result<bool> {
        for _ in 1..ATTEMPTS {
            self.world.settle(false).await?;
            if self.round(&[fault]).await? == [true] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Injects a batch of faults, and heals. Returns which of them took effect.
    async fn round(&mut self, batch: &[&'static Fault]) -> Result<Vec<bool>> {
        let world = self.world;
        let mixed = batch.iter().all(|fault| fault.timing == Timing::Mixed);
        let stays = batch.iter().all(|fault| matches!(fault.timing, Timing::Mixed | Timing::Alone));
        if !mixed || timeout(PROOF_TIMEOUT, world.coordinators.leader()).await.is_err() {
            world.settle(false).await?;
        }
        let leader = world.coordinators.leader().await?.id();

        // Each round has its own generator, so that a retry shifts the later choices as little as it can.
        let mut rng = self.rng.fork();
        let (duration, pause) = (millis(&mut rng, FAULT_MS), millis(&mut rng, PAUSE_MS));
        let (own_delay, side_delay) = match rng.bool() {
            true => (millis(&mut rng, MID_RESHARD_MS), Duration::ZERO),
            false => (Duration::ZERO, duration.mul_f64(rng.f64())),
        };
        let alone = batch.len() == 1;
        let proof_timeout = if alone { PROOF_TIMEOUT } else { MIXED_PROOF_TIMEOUT };
        let this = &*self;
        let mut attempt = |fault: &'static Fault, delay| {
            let rng = rng.fork();
            async move {
                sleep(delay).await;
                let number = this.attempts.replace(this.attempts.get() + 1);
                this.attempt(fault, Attempt { world, number, rng, leader, alone, proof_timeout }).await
            }
        };
        let own = join_all(batch.iter().map(|fault| attempt(fault, own_delay)));
        let beside = this.faults.iter().filter(|fault| stays && fault.timing == Timing::Throughout);
        let beside = join_all(beside.map(|fault| attempt(fault, side_delay)));
        let own = async {
            let held = own.await;
            sleep(if stays { duration } else { Duration::ZERO }).await;
            world.heal().await.map(|()| held)
        };
        let (held, ..) = tokio::join!(own, beside);
        sleep(if stays { pause } else { Duration::ZERO }).await;
        held
    }

    async fn attempt(&self, fault: &Fault, attempt: Attempt<'_>) -> bool {
        let (journal, number) = (&self.world.journal, attempt.number);
        let at = self.began.elapsed().as_secs_f64();
        journal.record(Kind::Injected { attempt: number, fault: fault.name.into() });
        match (fault.inject)(attempt).await {
            Ok(proof) => {
                eprintln!("{at:7.1} s  {}: {proof}", fault.name);
                journal.record(Kind::Held { attempt: number, proof });
                true
            }
            Err(error) => {
                let why = format!("{error:#}");
                eprintln!("{at:7.1} s  {} missed: {why}", fault.name);
                journal.record(Kind::Missed { attempt: number, why });
                false
            }
        }
    }
}
