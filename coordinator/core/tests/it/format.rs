//! What was stored in each format still opens, and still means the same.
//!
//! If this fails, raise `FORMAT` and teach the server to read the old one. `RSC_WRITE_FIXTURE=1` writes
//! the fixture of a format that has none.

use rsc_core::{Additions, Command, Deployment, FORMAT, NewStream, Op, Outcome, Rejection, State};
use rsc_protocol::KeyLayout;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::categories::any_category_op;
use crate::chaos::any_op;
use crate::world::*;

type Fixture<Snapshot> = (Vec<(Command, Result<Outcome, Rejection>)>, Vec<Snapshot>);

/// Replays a log, keeping each result and a snapshot after every hundredth command.
fn replay<S>(mut state: State, log: Vec<Command>, snapshot: fn(&State) -> S) -> Fixture<S> {
    let mut fixture = Fixture::default();
    for command in log {
        fixture.0.push((command.clone(), state.apply(command).0));
        if fixture.0.len() % 100 == 0 {
            fixture.1.push(snapshot(&state));
        }
    }
    fixture
}

/// A log of the latest format.
fn record() -> Vec<Command> {
    let mut rng = fastrand::Rng::with_seed(FORMAT.into());
    let mut w = World::new(4);
    w.state.switch(Additions::default());
    let (redis, settings) = (Deployment::default(), Default::default());
    let new = NewStream { shards: 2, layout: KeyLayout::Plain, settings, redis };
    _ = w.apply(Op::AdoptStream { stream: "old".parse().unwrap(), new, groups: [billing()].into() });
    while w.log.len() < 600 {
        let op = if rng.u8(..4) == 0 { any_category_op(&mut rng, &w) } else { any_op(&mut rng, &mut w) };
        _ = w.apply_as((rng.u8(..4) == 0).then(|| w.log.len().to_string()).as_deref(), op);
        w.pass(if rng.bool() { 0.5 } else { 0.0 });
    }
    w.log
}

fn check<S: Serialize + DeserializeOwned>(format: u32, start: State, snapshot: fn(&State) -> S) {
    let path = format!("{}/tests/fixtures/format-{format}.bin", env!("CARGO_MANIFEST_DIR"));
    let config = bincode::config::standard();
    if format == FORMAT && std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        let mut file = std::fs::File::create_new(&path).unwrap();
        let fixture = replay(start.clone(), record(), snapshot);
        bincode::serde::encode_into_std_write(fixture, &mut file, config).unwrap();
    }
    let bytes = std::fs::read(&path).unwrap();
    let (stored, read): (Fixture<S>, _) = bincode::serde::decode_from_slice(&bytes, config).unwrap();
    assert_eq!((read, stored.1.len()), (bytes.len(), 6));
    let replayed = replay(start, stored.0.iter().map(|(command, _)| command.clone()).collect(), snapshot);
    assert!(replayed.0 == stored.0);
    assert!(bincode::serde::encode_to_vec(replayed, config).unwrap() == bytes);
}

#[test]
fn the_log_of_format_1_replays_to_its_results_and_snapshots() {
    check(1, State::default(), State::clone);
}

#[test]
fn the_log_of_format_2_replays_to_its_results_and_snapshots() {
    let mut switched = State::default();
    switched.switch(Additions::default());
    check(2, switched, |state| (state.clone(), state.additions().unwrap().clone()));
}
