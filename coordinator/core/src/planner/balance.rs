//! Finds the few moves that relieve a group's busiest member most.
//!
//! A member's load is the sum of its slices' handler time. The search again and again takes the busiest member, and the
//! shortest chain of moves that leaves everyone in the chain less busy than that. It then keeps only as many of these steps
//! as come close to its best.
//!
//! No member gives up its last work, since its speed could then no longer be measured.

use std::collections::BTreeMap;
use std::ops::Range;

use rsc_protocol::http::KEY_PARTS;
use rsc_protocol::{MemberId, ShardIndex, Slice};

use super::measured::{Measured, Rates};
use super::work::Estimate;
use super::{Plan, Survey};
use crate::limits::{self, Tolerance};

/// Moves that would even out a group's load.
#[derive(Debug)]
pub(crate) struct Rebalance<'a> {
    pub(crate) plan: Plan<'a>,
    /// The nanoseconds that each of these slices takes for a record now.
    pub(crate) paces: BTreeMap<Slice, u64>,
    pub(crate) busiest: &'a MemberId,
    /// The members whose load it lowers.
    pub(crate) relieved: Vec<&'a MemberId>,
}

/// A slice, or a part of one that the search has cut off.
#[derive(Debug, Clone)]
struct Piece {
    /// Its place in the survey.
    slice: usize,
    /// Of the slice's [`KEY_PARTS`].
    parts: Range<usize>,
    /// At `origin`.
    load: f64,
    origin: usize,
    /// It would be no faster elsewhere.
    is_costly: bool,
    owner: usize,
}

#[derive(Debug, Clone, Default)]
struct Member {
    pace: f64,
    load: f64,
    /// How many of its pieces have records.
    working: usize,
    /// Those that can move, lightest first.
    pieces: Vec<usize>,
    /// Nothing can relieve it, so the others are balanced among themselves.
    is_left_out: bool,
}

/// A piece, and the member that gets it.
type Move = (usize, usize);

#[derive(Debug, Clone)]
struct Search<'s, 'a> {
    survey: &'s Survey<'a>,
    members: Vec<Member>,
    pieces: Vec<Piece>,
    /// The cuts that each shard can take.
    room: BTreeMap<ShardIndex, usize>,
    /// The moves that may still be tried in chains of more than one.
    tries: usize,
}

/// The search for one step.
struct Step {
    /// The busiest member, and the few that could best take its work.
    members: Vec<usize>,
    chain: Vec<Move>,
    best: Vec<Move>,
    /// The load that a chain must keep its members under, to be better than that.
    limit: f64,
}

impl<'a> Survey<'a> {
    /// The moves that would lower the busiest member's load by more than `tolerance`, given the `rates` of each slice.
    pub(crate) fn balance(&self, rates: &[Rates], tolerance: Tolerance) -> Option<Rebalance<'a>> {
        let ids = Vec::from_iter(self.members.keys().copied());
        let measured = Vec::from_iter(self.slices.iter().zip(rates).map(|(slice, &rates)| Measured {
            shard: slice.slice.shard,
            owner: ids.partition_point(|id| *id < slice.owner),
            rates,
            earlier_pace: slice.earlier_pace.map(|nanoseconds| nanoseconds as f64 / 1e9),
        }));
        let estimate = Estimate::of(&measured, ids.len());
        let mut start = Search::new(self, &measured, &estimate);
        for _ in 0..limits::LEFT_OUT_MEMBERS {
            let busiest = start.busiest().filter(|&at| start.members[at].load >= tolerance.load)?;
            let calls = measured.iter().filter(|it| it.owner == busiest).map(|it| it.rates.calls as f64);
            let noise = limits::NOISE_MARGIN / calls.sum::<f64>().sqrt();
            // A wider tolerance stays wider by as much, however few the calls are.
            let gain = tolerance.gain + (noise - limits::SETTLING_TOLERANCE.gain).max(0.0);
            let goal = start.peak() / (1.0 + gain);
            if let Some(end) = start.reach(goal) {
                let (mut plan, mut paces) = (Plan::new(), BTreeMap::new());
                for piece in end.pieces.iter().filter(|it| it.owner != it.origin) {
                    let slice = end.keys_of(piece.slice, piece.parts.clone())?;
                    plan.push((slice, ids[piece.owner]));
                    paces.insert(slice, (1e9 * estimate.slice_paces[piece.slice]) as u64);
                }
                let relieved = (0..ids.len()).filter(|&at| end.members[at].load < start.members[at].load);
                let relieved = relieved.map(|at| ids[at]).collect();
                return Some(Rebalance { plan, paces, busiest: ids[busiest], relieved });
            }
            // Not only the busiest, or chance would decide between two that are about as busy.
            let is_in_the_way = |it: &Member| it.load > goal && it.pieces.len() <= 1;
            let stuck = start.busiest_of(start.included().filter(|&at| is_in_the_way(&start.members[at])))?;
            start.members[stuck].is_left_out = true;
        }
        None
    }
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(survey: &'s Survey<'a>, measured: &[Measured], estimate: &Estimate) -> Self {
        let members =
            estimate.member_paces.iter().map(|&pace| Member { pace, ..Member::default() }).collect();
        let room = if survey.is_by_key { survey.room() } else { BTreeMap::new() };
        let mut search = Self { survey, members, pieces: Vec::new(), room, tries: limits::BALANCE_TRIES };
        for (slice, (it, &load)) in measured.iter().zip(&estimate.loads).enumerate() {
            if it.rates.records > 0.0 {
                let is_costly = estimate.are_costly[slice];
                search.add(Piece {
                    slice,
                    parts: 0..KEY_PARTS,
                    load,
                    origin: it.owner,
                    is_costly,
                    owner: it.owner,
                });
            }
        }
        search
    }

    fn add(&mut self, piece: Piece) -> usize {
        let (at, owner, is_movable) =
            (self.pieces.len(), piece.owner, self.survey.slices[piece.slice].is_movable());
        self.pieces.push(piece);
        self.members[owner].load += self.cost(at, owner);
        self.members[owner].working += 1;
        if is_movable {
            self.list(at);
        }
        at
    }

    fn list(&mut self, piece: usize) {
        let owner = self.pieces[piece].owner;
        let is_lighter = |&other: &usize| self.cost(other, owner) < self.cost(piece, owner);
        let at = self.members[owner].pieces.partition_point(is_lighter);
        self.members[owner].pieces.insert(at, piece);
    }

    fn unlist(&mut self, piece: usize) {
        self.members[self.pieces[piece].owner].pieces.retain(|&other| other != piece);
    }

    /// The load that a piece would be for a member.
    fn cost(&self, piece: usize, member: usize) -> f64 {
        let Piece { load, origin, is_costly, .. } = self.pieces[piece];
        match self.members[origin].pace / self.members[member].pace {
            speedup if speedup > 1.0 && (is_costly || speedup < *limits::BELIEVED_SPEEDUP.start()) => load,
            speedup => load / speedup.min(*limits::BELIEVED_SPEEDUP.end()),
        }
    }

    /// Changes a piece's owner, and returns the last one. It stays in that one's list.
    fn shift(&mut self, (piece, to): Move) -> usize {
        let from = std::mem::replace(&mut self.pieces[piece].owner, to);
        self.members[from].load -= self.cost(piece, from);
        self.members[from].working -= 1;
        self.members[to].load += self.cost(piece, to);
        self.members[to].working += 1;
        from
    }

    fn make(&mut self, (piece, to): Move) {
        self.unlist(piece);
        self.shift((piece, to));
        self.list(piece);
    }

    fn included(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&at| !self.members[at].is_left_out)
    }

    fn busiest_of(&self, members: impl Iterator<Item = usize>) -> Option<usize> {
        members.max_by(|&a, &b| self.members[a].load.total_cmp(&self.members[b].load))
    }

    fn busiest(&self) -> Option<usize> {
        self.busiest_of(self.included())
    }

    fn peak(&self) -> f64 {
        self.busiest().map_or(0.0, |at| self.members[at].load)
    }

    /// What the fewest steps lead to that come close to the best, if that is `goal` or better.
    fn reach(&self, goal: f64) -> Option<Self> {
        let sum = |of: fn(&Member) -> f64| self.included().map(|at| of(&self.members[at])).sum::<f64>();
        let even = sum(|it| it.load / it.pace) / sum(|it| 1.0 / it.pace);
        let best = Some(even).filter(|&even| even < goal).map(|even| self.run(even).peak())?;
        (best <= goal).then(|| self.run(best))
    }

    /// Takes steps until the busiest member is close to `goal`, or cannot be relieved.
    fn run(&self, goal: f64) -> Self {
        let mut search = self.clone();
        for _ in 0..self.pieces.len() + self.members.len() {
            if search.peak() <= goal * (1.0 + limits::CLOSE_ENOUGH) || !search.step() {
                break;
            }
        }
        search
    }

    fn step(&mut self) -> bool {
        let Some(busiest) = self.busiest() else { return false };
        let Some(&lightest) = self.members[busiest].pieces.first() else { return false };
        let mut members = Vec::from_iter(self.included().filter(|&at| at != busiest));
        if members.len() > limits::BALANCE_TAKERS {
            let with_lightest = |at: usize| self.members[at].load + self.cost(lightest, at);
            members.select_nth_unstable_by(limits::BALANCE_TAKERS, |&a, &b| {
                with_lightest(a).total_cmp(&with_lightest(b))
            });
            members.truncate(limits::BALANCE_TAKERS);
        }
        members.push(busiest);
        // Rounding must not pass for a gain.
        let limit = self.members[busiest].load * (1.0 - 1e-6);
        let mut step = Step { members, chain: Vec::new(), best: Vec::new(), limit };
        for length in 1..=limits::BALANCE_CHAIN {
            self.extend(&mut step, &mut vec![busiest], busiest, length);
            if !step.best.is_empty() {
                step.best.into_iter().for_each(|it| self.make(it));
                return true;
            } else if length == 2 && self.cut(busiest, &step.members) {
                return true;
            }
        }
        false
    }

    /// A sample of a member's pieces, from light to heavy.
    fn offered(&self, giver: usize) -> Vec<usize> {
        let pieces = &self.members[giver].pieces;
        pieces.iter().copied().step_by(pieces.len().div_ceil(limits::BALANCE_PIECES).max(1)).collect()
    }

    /// Tries each move from `giver` as the next of the chain, and up to `length` moves in all. The chain has `touched`
    /// these members so far.
    fn extend(&mut self, step: &mut Step, touched: &mut Vec<usize>, giver: usize, length: usize) {
        for piece in self.offered(giver) {
            for at in 0..step.members.len() {
                let to = step.members[at];
                if to == giver || self.pieces[piece].owner != giver || !self.fits(piece, to, 1.0) {
                    continue;
                } else if !step.chain.is_empty() {
                    let Some(tries) = self.tries.checked_sub(1) else { return };
                    self.tries = tries;
                }
                let is_handover = step.chain.is_empty() && self.may_hand_over(piece, to);
                self.shift((piece, to));
                step.chain.push((piece, to));
                touched.push(to);
                let busiest = self.busiest_of(touched.iter().copied()).unwrap_or(to);
                let all_work = is_handover || touched.iter().all(|&it| self.members[it].working > 0);
                if self.members[busiest].load < step.limit && all_work {
                    (step.best, step.limit) = (step.chain.clone(), self.members[busiest].load);
                } else if step.chain.len() < length {
                    self.extend(step, touched, busiest, length);
                }
                touched.pop();
                step.chain.pop();
                self.shift((piece, giver));
            }
        }
    }

    /// Whether a member would keep up with this share of a piece, as its parallelism limits each slice on its own.
    fn fits(&self, piece: usize, to: usize, share: f64) -> bool {
        share * self.cost(piece, to) <= self.pieces[piece].load.max(limits::FULL_SLICE)
    }

    /// Whether a shard may go to a spare member although it is its owner's last. That is tried once, since the spare's
    /// speed is a guess.
    fn may_hand_over(&self, piece: usize, to: usize) -> bool {
        let is_first = self.survey.slices[self.pieces[piece].slice].earlier_pace.is_none();
        is_first && !self.survey.is_by_key && self.members[to].working == 0
    }

    fn keys_of(&self, slice: usize, parts: Range<usize>) -> Option<Slice> {
        let slice = self.survey.slices[slice].slice;
        Some(Slice { keys: slice.keys.parts(parts, KEY_PARTS)?, ..slice })
    }

    /// Gives one end of one of `giver`'s pieces to one of `takers`, if that is worth a further reader of its shard.
    fn cut(&mut self, giver: usize, takers: &[usize]) -> bool {
        let mut limit = self.members[giver].load / (1.0 + limits::CLOSE_ENOUGH);
        let mut best = None;
        for piece in self.offered(giver) {
            let Piece { slice, ref parts, .. } = self.pieces[piece];
            let state = &self.survey.slices[slice];
            let has_room = self.room.get(&state.slice.shard).is_some_and(|&room| room > 0);
            let Some(weights) = state.load.and_then(|it| it.work?.by_keys).filter(|_| has_room) else {
                continue;
            };
            let weight = |parts: Range<usize>| weights[parts].iter().copied().map(f64::from).sum::<f64>();
            let ends = (parts.start + 1..parts.end).map(|at| (parts.start..at, at..parts.end));
            for (given, kept) in ends.flat_map(|(low, high)| [(low.clone(), high.clone()), (high, low)]) {
                let has_work =
                    |it: &Range<_>| weight(it.clone()) > 0.0 && self.keys_of(slice, it.clone()).is_some();
                if !has_work(&given) || !has_work(&kept) {
                    continue;
                }
                let share = weight(given.clone()) / weight(parts.clone());
                for &to in takers.iter().filter(|&&to| to != giver && self.fits(piece, to, share)) {
                    let left = self.members[giver].load - share * self.cost(piece, giver);
                    let load = left.max(self.members[to].load + share * self.cost(piece, to));
                    if load < limit {
                        (limit, best) = (load, Some((piece, to, given.clone(), kept.clone(), share)));
                    }
                }
            }
        }
        let Some((piece, to, given, kept, share)) = best else { return false };
        let whole = self.pieces[piece].clone();
        self.room.entry(self.survey.slices[whole.slice].slice.shard).and_modify(|room| *room -= 1);
        self.unlist(piece);
        self.members[giver].load -= share * self.cost(piece, giver);
        self.pieces[piece] = Piece { parts: kept, load: (1.0 - share) * whole.load, ..whole };
        self.list(piece);
        self.add(Piece { parts: given, load: share * whole.load, owner: to, ..whole });
        true
    }
}
