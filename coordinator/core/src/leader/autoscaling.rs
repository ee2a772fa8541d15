//! Feeds the [autoscaler](crate::autoscaler) from the audit's views, and logs what comes of its advice.
//!
//! A stream's readings start over with each generation, each change of its settings, and each shard that fails or goes
//! back. So a decision never rests on figures from before any of these.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::http::{AutoscaleDecision, AutoscaleVerdict, Autoscaling, HotKey};
use rsc_protocol::shard::{Gate, ShardView};
use rsc_protocol::{Autoscale, Generation, Incarnation, ShardIndex, StreamName, Version, truncate_text};

use super::Leader;
use super::reshard_check::{Backlogs, is_reading};
use crate::autoscaler::backlog::Position;
use crate::autoscaler::{Advice, Load, Policy, Reading};
use crate::changes::Changes;
use crate::command::Op;
use crate::decision::Decision;
use crate::limits;
use crate::reconciler::Reconciler;
use crate::state::State;
use crate::stream::Stream;

#[derive(Debug, Default)]
pub(super) struct Autoscalers {
    streams: BTreeMap<StreamName, Autoscaler>,
    due: Duration,
}

/// What an [`Autoscaler`] was started for.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Basis {
    incarnation: Incarnation,
    generation: Generation,
    last_reshard: Option<Version>,
    policy: Policy,
    is_dry_run: bool,
}

impl Basis {
    /// None if the stream is not to be scaled now. One with no shards is being drained.
    fn of(stream: &Stream) -> Option<Self> {
        let Autoscale::Between { min, max } = stream.settings.autoscale else { return None };
        let (count, target_rate) = (stream.layout.count(), stream.settings.target_rate);
        (stream.ready && stream.reshard.is_none() && count > 0).then(|| Self {
            incarnation: stream.incarnation,
            generation: stream.layout.published(),
            last_reshard: stream.migrations.back().map(|migration| migration.id),
            policy: Policy { count, min, max, target_rate, shrink_after: stream.decisions.shrink_after() },
            is_dry_run: stream.settings.autoscale_dry_run,
        })
    }
}

#[derive(Debug)]
struct Autoscaler {
    basis: Basis,
    began: Duration,
    /// When each shard was last read, and the records that it had been given by then.
    counts: Vec<(Duration, u64)>,
    load: Load,
    backlogs: Backlogs,
    /// After a reading: the shards whose samples are on their way, and when to decide without them.
    sampling: Option<(BTreeSet<ShardIndex>, Duration)>,
    current: Option<Decision>,
    /// The last decision that was logged and changed nothing, and when.
    logged: Option<(AutoscaleVerdict, u32, Duration)>,
    /// When the verdict was last anything but steady.
    unsteady_at: Duration,
}

impl Autoscalers {
    pub(super) fn new(state: &State, now: Duration) -> Self {
        let mut all = Self::default();
        state.streams.keys().for_each(|name| all.track(state, name, now));
        all
    }

    pub(super) fn observe(&mut self, state: &State, changes: &Changes, now: Duration) {
        if changes.routing {
            self.track(state, &changes.stream, now);
        }
    }

    fn track(&mut self, state: &State, name: &StreamName, now: Duration) {
        match state.streams.get(name).and_then(Basis::of) {
            Some(basis) if self.streams.get(name).is_some_and(|it| it.basis == basis) => {}
            Some(basis) => _ = self.streams.insert(name.clone(), Autoscaler::new(basis, now)),
            None => _ = self.streams.remove(name),
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        (!self.streams.is_empty()).then_some(self.due)
    }
}

impl Autoscaler {
    fn new(basis: Basis, began: Duration) -> Self {
        Self {
            basis,
            began,
            counts: Vec::new(),
            load: Load::new(basis.policy),
            backlogs: Backlogs::new(),
            sampling: None,
            current: None,
            logged: None,
            unsteady_at: began,
        }
    }

    /// Takes a reading if every shard has been seen again. Returns whether it is time to decide.
    fn measure(&mut self, stream: &Stream, reconciler: &mut Reconciler, now: Duration) -> bool {
        let Basis { incarnation, generation, policy, .. } = self.basis;
        if let Some((awaited, until)) = &mut self.sampling {
            awaited.retain(|&shard| {
                let sample = reconciler.take_key_sample(incarnation, shard);
                sample.map(|sample| self.load.add_sample(shard, sample)).is_none()
            });
            if !awaited.is_empty() && now < *until {
                return false;
            }
            self.sampling = None;
            return true;
        }
        if self.counts.first().is_some_and(|(at, _)| now < *at + limits::READING_GAP) {
            return false;
        }
        let is_open =
            |(_, view): &(Duration, &ShardView)| (view.generation, view.gate) == (generation, Gate::Open);
        let seen =
            (0..policy.count).map(|index| reconciler.seen(incarnation, ShardIndex(index)).filter(is_open));
        let has_grown = |seen: &Vec<(Duration, &ShardView)>| {
            seen.iter().zip(&self.counts).all(|((_, view), (_, added))| view.entries_added >= *added)
        };
        let Some(seen) = seen.collect::<Option<Vec<_>>>().filter(has_grown) else {
            *self = Self { logged: self.logged, ..Self::new(self.basis, self.began) };
            return false;
        };
        if seen.iter().zip(&self.counts).any(|((at, _), (last, _))| *at < *last + limits::READING_GAP) {
            return false;
        }
        self.note_backlogs(stream, &seen);
        let counts = Vec::from_iter(seen.iter().map(|(at, view)| (*at, view.entries_added)));
        let before = std::mem::replace(&mut self.counts, counts);
        let changes = before.iter().zip(&self.counts);
        let (seconds, rates): (Vec<_>, _) = changes
            .map(|((from, old), (to, new))| ((*to - *from).as_secs_f64(), (new - old) as f64))
            .map(|(seconds, records)| (seconds, records / seconds))
            .unzip();
        if let Some(&seconds) = seconds.first() {
            let wanted = self.load.push(Reading { seconds, rates }, now);
            wanted.iter().for_each(|&(shard, records)| reconciler.sample_keys(incarnation, shard, records));
            let awaited = wanted.into_iter().map(|(shard, _)| shard).collect();
            self.sampling = Some((awaited, now + limits::SAMPLE_WAIT));
        }
        false
    }

    fn note_backlogs(&mut self, stream: &Stream, seen: &[(Duration, &ShardView)]) {
        let mut earlier = std::mem::take(&mut self.backlogs);
        for group in stream.groups.values().filter(|group| is_reading(group)) {
            let position = |&(at, view): &(Duration, &ShardView)| {
                let lag = group.seen_in(view).and_then(|it| it.lag.or(it.next_unread.is_none().then_some(0)));
                Position { at, added: view.entries_added, lag }
            };
            let mut backlog = earlier.remove(&group.incarnation).unwrap_or_default();
            backlog.push(seen.iter().map(position).collect());
            self.backlogs.insert(group.incarnation, backlog);
        }
    }

    /// Whether a decision goes into the log. One that changes nothing does so once, and not at every reading.
    fn is_news(&mut self, &Decision { verdict, to, .. }: &Decision, now: Duration) -> bool {
        if verdict == AutoscaleVerdict::Steady {
            self.logged.take_if(|_| now >= self.unsteady_at + limits::SAME_VERDICT_REST);
            return false;
        }
        self.unsteady_at = now;
        let is_news = match self.logged {
            _ if verdict == AutoscaleVerdict::Scale => return true,
            Some((last, _, at)) if last != verdict => now >= at + limits::NEW_VERDICT_REST,
            Some((_, last, at)) => last != to && now >= at + limits::SAME_VERDICT_REST,
            None => true,
        };
        if is_news {
            self.logged = Some((verdict, to, now));
        }
        is_news
    }
}

impl Leader {
    /// The decisions to log.
    pub(super) fn autoscale(&mut self, state: &State, now: Duration) -> Vec<Op> {
        if now < self.autoscalers.due {
            return Vec::new();
        }
        self.autoscalers.due = now + limits::TICK;
        let (mut autoscalers, mut ops) = (std::mem::take(&mut self.autoscalers.streams), Vec::new());
        for (name, autoscaler) in &mut autoscalers {
            let Some(stream) = state.streams.get(name) else { continue };
            if !autoscaler.measure(stream, &mut self.reconciler, now) {
                continue;
            }
            let Some(advice) = autoscaler.load.advice(now) else { continue };
            let decision = self.decision(state, stream, autoscaler, advice, now);
            if autoscaler.is_news(&decision, now) {
                ops.push(Op::Autoscale {
                    stream: name.clone(),
                    version: stream.version,
                    number: stream.decisions.count + 1,
                    decision: Box::new(decision.clone()),
                    slots: self.reconciler.slots().clone(),
                });
            }
            autoscaler.current = Some(decision);
        }
        self.autoscalers.streams = autoscalers;
        ops
    }

    fn decision(
        &self,
        state: &State,
        stream: &Stream,
        autoscaler: &Autoscaler,
        advice: Advice,
        now: Duration,
    ) -> Decision {
        let Advice { shards, is_capped, rate, hot_key, mut reason } = advice;
        let (Policy { count, target_rate, .. }, age) = (autoscaler.basis.policy, now - autoscaler.began);
        if let Some(HotKey { key, shard_index, records_per_second }) = &hot_key {
            let key = key.as_ref().map_or("what seems to be one key".into(), |key| format!("key {key:?}"));
            reason += &format!(
                "; {key} takes about {records_per_second} a second in shard {shard_index}, which more shards would not \
                 spread"
            );
        }
        let (to, verdict) = match shards == count {
            true if is_capped => (count, AutoscaleVerdict::AtMaximum),
            true if hot_key.is_some() => (count, AutoscaleVerdict::HotKey),
            true => (count, AutoscaleVerdict::Steady),
            false => match self.check_reshard(state, (stream, shards), &autoscaler.backlogs, age, now) {
                Ok(to) => {
                    if to != shards {
                        reason += &format!("; over {to} would be near the limit on groups times shards");
                    }
                    let is_dry_run = autoscaler.basis.is_dry_run;
                    (to, if is_dry_run { AutoscaleVerdict::Advise } else { AutoscaleVerdict::Scale })
                }
                Err((verdict, cause)) => {
                    reason += &format!("; but {cause}");
                    (shards, verdict)
                }
            },
        };
        Decision {
            verdict,
            from: count,
            to,
            rate,
            target_rate,
            hot_key: hot_key.map(|it| (it.key, it.shard_index, it.records_per_second)),
            message: truncate_text(&reason).into(),
            is_early: age < limits::REGRET_WITHIN,
        }
    }

    /// The autoscaler's settings and state for a stream, unless it is off.
    pub fn autoscaling(&self, state: &State, name: &StreamName) -> Option<Autoscaling> {
        let Stream { settings, decisions, .. } = state.ready_stream(name).ok()?;
        let current = self.autoscalers.streams.get(name).and_then(|it| it.current.as_ref());
        (settings.autoscale != Autoscale::Off).then(|| Autoscaling {
            autoscale: settings.autoscale,
            target_rate: settings.target_rate,
            dry_run: settings.autoscale_dry_run,
            current: current.map(|decision| decision.view(None)),
            growths: decisions.growths,
            shrinks: decisions.shrinks,
        })
    }
}

impl State {
    /// The autoscaler's latest decisions for a stream, oldest first.
    pub fn autoscale_decisions(&self, name: &StreamName) -> Vec<AutoscaleDecision> {
        let latest = self.streams.get(name).into_iter().flat_map(|stream| &stream.decisions.latest);
        latest.map(|(at_ms, decision)| decision.view(Some(*at_ms))).collect()
    }
}
