//! What was stored in this format still opens, and still means the same.
//!
//! If this fails, raise `FORMAT` and teach the server to read the old one. `RSC_WRITE_FIXTURE=1` writes
//! the fixture of a format that has none.

use rsc_core::{Command, FORMAT, Outcome, Rejection, State};

use crate::chaos::any_op;
use crate::world::*;

type Fixture = (Vec<(Command, Result<Outcome, Rejection>)>, Vec<State>);

/// Replays a log, keeping each result and the state after every hundredth command.
fn replay(log: impl IntoIterator<Item = Command>) -> Fixture {
    let (mut state, mut fixture) = (State::default(), Fixture::default());
    for command in log {
        fixture.0.push((command.clone(), state.apply(command).0));
        if fixture.0.len() % 100 == 0 {
            fixture.1.push(state.clone());
        }
    }
    fixture
}

fn record() -> Fixture {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut w = World::new(4);
    let balanced =
        rsc_protocol::http::Create { key_layout: Some(rsc_protocol::KeyLayout::Balanced), ..shards(3) };
    w.run(create_stream("spread", &balanced)).unwrap();
    while w.log.len() < 600 {
        let op = any_op(&mut rng, &mut w);
        _ = w.apply_as((rng.u8(..4) == 0).then(|| w.log.len().to_string()).as_deref(), op);
        w.pass(if rng.bool() { 0.5 } else { 0.0 });
    }
    replay(w.log)
}

#[test]
fn the_stored_log_replays_to_the_stored_results_and_snapshots() {
    let path = format!("{}/tests/fixtures/format-{FORMAT}.bin", env!("CARGO_MANIFEST_DIR"));
    let config = bincode::config::standard();
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        let mut file = std::fs::File::create_new(&path).unwrap();
        bincode::serde::encode_into_std_write(record(), &mut file, config).unwrap();
    }
    let bytes = std::fs::read(&path).unwrap();
    let (stored, read): (Fixture, _) = bincode::serde::decode_from_slice(&bytes, config).unwrap();
    assert_eq!((read, stored.1.len()), (bytes.len(), 6));
    assert!(replay(stored.0.iter().map(|(command, _)| command.clone())) == stored);
}
