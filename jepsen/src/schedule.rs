//! Decides which faults strike when, from the seed.
//!
//! Faults are dealt from a shuffled deck, so each gets its turn. One that misses is tried again alone. The
//! schedule runs for the time asked, and then on until each required fault has taken hold.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::bounds::{ATTEMPTS, CALM_MS, LINGER_MS, MID_RESHARD_MS, MIXED_PROOF, PROOF};
use crate::faults::{Fault, Need, Strike, Timing};
use crate::history::What;
use crate::world::World;

pub(crate) struct Schedule<'w> {
    world: &'w World,
    faults: &'w [&'static Fault],
    rng: Rng,
    strikes: Cell<u32>,
    began: Instant,
}

fn millis(rng: &mut Rng, range: std::ops::RangeInclusive<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

impl<'w> Schedule<'w> {
    pub(crate) fn new(world: &'w World, faults: &'w [&'static Fault], seed: u64) -> Self {
        Self { world, faults, rng: Rng::with_seed(seed), strikes: Cell::new(0), began: Instant::now() }
    }

    pub(crate) async fn run(mut self, time: Duration, required: &[String]) -> Result<()> {
        let mut deck = VecDeque::new();
        let mut hopeless = HashSet::new();
        loop {
            let overtime = self.began.elapsed() >= time;
            let held =
                HashSet::<_>::from_iter(self.world.log()?.facts.held_faults().into_keys().map(String::from));
            let owed =
                |fault: &Fault| required.iter().any(|it| it == fault.name) && !held.contains(fault.name);
            let once = |fault: &Fault| overtime || fault.timing == Timing::Destructive;
            let wanted = |fault: &&Fault| !hopeless.contains(fault.name) && (!once(fault) || owed(fault));
            if !self.faults.iter().any(wanted) {
                return Ok(());
            }
            deck.retain(wanted);
            if deck.is_empty() {
                // Once the time is up, a fault that goes beside others gets a turn of its own.
                let alone = overtime || self.faults.iter().all(|fault| fault.timing == Timing::Throughout);
                deck.extend(
                    self.faults
                        .iter()
                        .copied()
                        .filter(wanted)
                        .filter(|it| alone || it.timing != Timing::Throughout),
                );
                self.rng.shuffle(deck.make_contiguous());
            }
            let hand = self.deal(&mut deck);
            let results = self.round(&hand).await?;
            for (fault, _) in hand.iter().zip(results).filter(|(_, held)| !held) {
                if !self.insist(fault).await? {
                    hopeless.insert(fault.name);
                }
            }
        }
    }

    /// The next fault, and often one or two more to mix with it.
    fn deal(&mut self, deck: &mut VecDeque<&'static Fault>) -> Vec<&'static Fault> {
        let mut hand = Vec::from_iter(deck.pop_front());
        let more = [0, 0, 1, 1, 2][self.rng.usize(..5)];
        if hand.first().is_some_and(|first| first.timing == Timing::Mixed) {
            for _ in 0..more {
                let of_redis = |fault: &&Fault| fault.needs.contains(&Need::WholeRedis);
                let fits = |fault: &&Fault| !of_redis(fault) || !hand.iter().any(of_redis);
                let next = deck.iter().position(|fault| fault.timing == Timing::Mixed && fits(fault));
                hand.extend(next.and_then(|next| deck.remove(next)));
            }
        }
        hand
    }

    async fn insist(&mut self, fault: &'static Fault) -> Result<bool> {
        for _ in 1..ATTEMPTS {
            self.world.settle(false).await?;
            if self.round(&[fault]).await? == [true] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Strikes with a hand of faults, and heals. Returns which of them took hold.
    async fn round(&mut self, hand: &[&'static Fault]) -> Result<Vec<bool>> {
        let world = self.world;
        let mixed = hand.iter().all(|fault| fault.timing == Timing::Mixed);
        let stays = hand.iter().all(|fault| matches!(fault.timing, Timing::Mixed | Timing::Alone));
        if !mixed || timeout(PROOF, world.coordinators.leader()).await.is_err() {
            world.settle(false).await?;
        }
        let leader = world.coordinators.leader().await?.id();

        // Each round has its own generator, so that a retry shifts the later choices as little as it can.
        let mut rng = self.rng.fork();
        let (linger, calm) = (millis(&mut rng, LINGER_MS), millis(&mut rng, CALM_MS));
        let (own_delay, side_delay) = match rng.bool() {
            true => (millis(&mut rng, MID_RESHARD_MS), Duration::ZERO),
            false => (Duration::ZERO, linger.mul_f64(rng.f64())),
        };
        let alone = hand.len() == 1;
        let patience = if alone { PROOF } else { MIXED_PROOF };
        let this = &*self;
        let mut strike = |fault: &'static Fault, delay| {
            let rng = rng.fork();
            async move {
                sleep(delay).await;
                let number = this.strikes.replace(this.strikes.get() + 1);
                this.strike(fault, Strike { world, number, rng, leader, alone, patience }).await
            }
        };
        let own = join_all(hand.iter().map(|fault| strike(fault, own_delay)));
        let beside = this.faults.iter().filter(|fault| stays && fault.timing == Timing::Throughout);
        let beside = join_all(beside.map(|fault| strike(fault, side_delay)));
        let own = async {
            let held = own.await;
            sleep(if stays { linger } else { Duration::ZERO }).await;
            world.heal().await.map(|()| held)
        };
        let (held, ..) = tokio::join!(own, beside);
        sleep(if stays { calm } else { Duration::ZERO }).await;
        held
    }

    async fn strike(&self, fault: &Fault, strike: Strike<'_>) -> bool {
        let (journal, number) = (&self.world.journal, strike.number);
        let at = self.began.elapsed().as_secs_f64();
        journal.record(What::Struck { strike: number, fault: fault.name.into() });
        match (fault.inject)(strike).await {
            Ok(proof) => {
                eprintln!("{at:7.1} s  {}: {proof}", fault.name);
                journal.record(What::Held { strike: number, proof });
                true
            }
            Err(error) => {
                let why = format!("{error:#}");
                eprintln!("{at:7.1} s  {} missed: {why}", fault.name);
                journal.record(What::Missed { strike: number, why });
                false
            }
        }
    }
}
