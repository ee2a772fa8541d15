//! The requests that a responder has read and not yet taken, and when it claims them. No I/O.
//!
//! Only a claim in Redis decides who gets a request for a single responder. But if all of them claimed it at once, each
//! would cost Redis a script call, and slow the winner down. So each request is first the *turn* of one listed responder.
//! The others hold back briefly, and then claim it too, in case that one is busy or dead.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::request::Request;
use crate::limits;
use crate::log::Entry;
use crate::origin::Origin;

pub(super) struct Waiting {
    pub caller: Origin,
    pub request: Request,
    access: Access,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// It needs no claim, or has one.
    Granted,
    OwnTurn,
    /// It is another responder's turn until then.
    After(Instant),
}

/// What the responder does next.
pub(super) enum Next {
    Answer(Waiting),
    /// Claims one of [`Backlog::claimable`], and reports to [`Backlog::on_claim`].
    Claim,
    /// Reads the log, if need be only until then.
    Read(Option<Instant>),
}

pub(super) struct Backlog {
    responder: String,
    /// In the log's order. From one fetch at most, and what came during one turn.
    waiting: VecDeque<Waiting>,
    /// Another responder has missed its turn, so this one holds back for nobody until then.
    eager_until: Option<Instant>,
}

impl Backlog {
    pub(super) fn new(responder: String) -> Self {
        Self { responder, waiting: VecDeque::new(), eager_until: None }
    }

    /// Adds an entry's requests, if it lists this responder. At `now`, the log's clock shows at least `micros`.
    pub(super) fn add(&mut self, Entry { origin, after, mut items, .. }: Entry, now: Instant, micros: u64) {
        let listed = items.next().unwrap_or_default();
        let ids = || listed.split(|&byte| byte == b' ');
        let Some(place) = ids().position(|id| id == self.responder.as_bytes()) else { return };
        let (responders, age) = (ids().count() as u64, micros.saturating_sub(after.timestamp));
        let turn_ends = now + limits::TURN.saturating_sub(Duration::from_micros(age));
        // Every responder sees the same timestamp, whose last digits are as good as random.
        for (turn, mut request) in (after.timestamp..).zip(items.filter_map(Request::unpack)) {
            request.deadline = request.deadline.min(after.timestamp.saturating_add(request.remaining));
            let access = if !request.exclusive || responders == 1 {
                Access::Granted
            } else if turn % responders == place as u64 {
                Access::OwnTurn
            } else {
                Access::After(turn_ends)
            };
            self.waiting.push_back(Waiting { caller: origin, request, access });
        }
    }

    /// Requests are taken in order, so one that need not wait also ends the wait of those before it.
    pub(super) fn next(&mut self, now: Instant) -> Next {
        if let Some(first) = self.waiting.pop_front_if(|first| first.access == Access::Granted) {
            return Next::Answer(first);
        }
        let mut earliest: Option<Instant> = None;
        for waiting in &self.waiting {
            match waiting.access {
                Access::After(end) if now < end && !self.is_eager(now) => {
                    earliest = Some(earliest.map_or(end, |earliest| earliest.min(end)));
                }
                _ => return Next::Claim,
            }
        }
        Next::Read(earliest)
    }

    /// The requests of which the next claim takes the first that is free. It takes only one, so that the rest go to
    /// whoever is free.
    pub(super) fn claimable(&self) -> impl Iterator<Item = &Waiting> {
        self.waiting.iter().take_while(|next| next.access != Access::Granted).take(limits::CLAIMS)
    }

    /// Drops the claimable requests before the one that was `won`, or all of them.
    pub(super) fn on_claim(&mut self, won: Option<usize>, now: Instant) {
        let offered = self.claimable().count();
        let Some(won) = won.filter(|&won| won < offered) else { return drop(self.waiting.drain(..offered)) };
        self.waiting.drain(..won);
        let access = std::mem::replace(&mut self.waiting[0].access, Access::Granted);
        if matches!(access, Access::After(end) if end <= now) && !self.is_eager(now) {
            self.eager_until = Some(now + limits::EAGER);
        }
    }

    fn is_eager(&self, now: Instant) -> bool {
        self.eager_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::codec::{Parts, pack};
    use crate::limits::{EAGER, TURN};
    use crate::log::Position;

    /// An entry for the responders `a b c`, with one request whose call is numbered like the timestamp.
    fn entry(timestamp: u64, exclusive: bool) -> Entry {
        let request = Request { call: timestamp, exclusive, deadline: 0, remaining: 0, json: "1".into() };
        Entry {
            before: Position::default(),
            after: Position { timestamp, ..Position::default() },
            origin: Origin(Uuid::nil()),
            counter: 0,
            items: Parts(pack(&[b"a b c", &request.pack()]).into()),
        }
    }

    /// Reads a request that has just been sent. Those that are multiples of 3 are the turn of `a`.
    fn read(backlog: &mut Backlog, call: u64, now: Instant) {
        backlog.add(entry(call, true), now, call);
    }

    fn claims(backlog: &mut Backlog, now: Instant) -> Option<Vec<u64>> {
        matches!(backlog.next(now), Next::Claim)
            .then(|| backlog.claimable().map(|it| it.request.call).collect())
    }

    fn answers(backlog: &mut Backlog, now: Instant) -> Option<u64> {
        if let Next::Answer(waiting) = backlog.next(now) { Some(waiting.request.call) } else { None }
    }

    #[test]
    fn one_responder_claims_at_once_and_the_others_after_its_turn() {
        let now = Instant::now();
        for (call, first) in (30..).zip(["a", "b", "c"]) {
            for id in ["a", "b", "c"] {
                let mut backlog = Backlog::new(id.into());
                read(&mut backlog, call, now);
                if id != first {
                    assert!(matches!(backlog.next(now), Next::Read(Some(end)) if end == now + TURN));
                }
                let due = if id == first { now } else { now + TURN };
                assert_eq!(claims(&mut backlog, due), Some(vec![call]));
            }
        }
    }

    #[test]
    fn a_request_that_has_waited_in_redis_waits_no_longer() {
        let (mut backlog, now) = (Backlog::new("a".into()), Instant::now());
        backlog.add(entry(31, true), now, 31 + TURN.as_micros() as u64);
        assert_eq!(claims(&mut backlog, now), Some(vec![31]));
    }

    #[test]
    fn another_responders_turn_holds_up_no_later_request_and_is_not_overtaken() {
        let (mut backlog, now) = (Backlog::new("a".into()), Instant::now());
        read(&mut backlog, 31, now);
        read(&mut backlog, 33, now);
        assert_eq!(claims(&mut backlog, now), Some(vec![31, 33]));
        backlog.on_claim(Some(1), now);
        assert_eq!(answers(&mut backlog, now), Some(33));

        read(&mut backlog, 34, now);
        backlog.add(entry(35, false), now, 35);
        assert_eq!(claims(&mut backlog, now), Some(vec![34]));
        backlog.on_claim(None, now);
        assert_eq!(answers(&mut backlog, now), Some(35));
        assert!(matches!(backlog.next(now), Next::Read(None)));
    }

    #[test]
    fn after_a_missed_turn_it_holds_back_for_nobody_for_a_while() {
        let (mut backlog, start) = (Backlog::new("a".into()), Instant::now());
        let mut win = |call, read_at, won_at| {
            read(&mut backlog, call, read_at);
            let at_once = claims(&mut backlog, read_at).is_some();
            backlog.on_claim(Some(0), won_at);
            assert_eq!(answers(&mut backlog, won_at), Some(call));
            at_once
        };
        let missed = start + TURN;
        assert!(!win(31, start, missed));
        assert!(win(34, missed, missed + EAGER / 2));
        assert!(!win(37, missed + EAGER, missed + EAGER));
    }
}
