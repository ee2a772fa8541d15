//! What was stored in each format still opens, and still means the same.
//!
//! If this fails, see `rsc_core::stored`. `RSC_WRITE_FIXTURE=1` writes the fixture of a format that has none.

use rsc_core::stored::{self, StoredError, convert, released};
use rsc_core::{Command, Deployment, FORMAT, NewStream, Op, Outcome, Rejection, State};
use rsc_protocol::http::Create;
use rsc_protocol::{GroupOrder, StreamFormat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::categories::any_category_op;
use crate::chaos::any_latest_op;
use crate::workers::set_order;
use crate::world::*;

type Log = Vec<(Command, Result<Outcome, Rejection>)>;
type ReleasedLog = Vec<(released::Command, Result<released::Outcome, released::Rejection>)>;

fn path(format: u32) -> String {
    format!("{}/tests/fixtures/format-{format}.bin", env!("CARGO_MANIFEST_DIR"))
}

/// Replays a log, keeping each result and the state after every hundredth command.
fn replay(format: u32, commands: impl IntoIterator<Item = Command>) -> (Log, Vec<State>) {
    let (mut state, mut log, mut states) = (State::default(), Log::new(), Vec::new());
    state.switch(format);
    for command in commands {
        log.push((command.clone(), state.apply(command).0));
        if log.len() % 100 == 0 {
            states.push(state.clone());
        }
    }
    (log, states)
}

/// A log of the latest format.
fn record() -> Vec<Command> {
    let mut rng = fastrand::Rng::with_seed(FORMAT.into());
    let mut w = World::ordered_by(GroupOrder::Shard, 4);
    w.run(set_order(GroupOrder::Key)).unwrap();
    w.run(create_stream("packed", &Create { format: Some(StreamFormat::Packed), ..shards(2) })).unwrap();
    let (new, _) = NewStream::adopted(&Default::default(), 2, Deployment::default()).unwrap();
    _ = w.apply(Op::AdoptStream { stream: "old".parse().unwrap(), new, groups: [billing()].into() });
    while w.log.len() < 600 {
        let op =
            if rng.u8(..4) == 0 { any_category_op(&mut rng, &w) } else { any_latest_op(&mut rng, &mut w) };
        _ = w.apply_as((rng.u8(..4) == 0).then(|| w.log.len().to_string()).as_deref(), op);
        w.pass(if rng.bool() { 0.5 } else { 0.0 });
    }
    w.log
}

/// Nodes of the earlier release may be applying the same log, so this release must reach the very same state,
/// with nothing in it that their format cannot store.
fn check_released<S: Serialize + DeserializeOwned>(
    format: u32,
    read: fn(&S) -> State,
    write: fn(&State) -> S,
) {
    let (bytes, config) = (std::fs::read(path(format)).unwrap(), bincode::config::standard());
    let ((log, snapshots), length): ((ReleasedLog, Vec<S>), _) =
        bincode::serde::decode_from_slice(&bytes, config).unwrap();
    assert_eq!((length, snapshots.len()), (bytes.len(), 6));
    let log: Log = convert(&log).unwrap();
    let (results, states) = replay(format, log.iter().map(|(command, _)| command.clone()));
    assert!(results == log);
    assert!(states == Vec::from_iter(snapshots.iter().map(read)));
    let again = (convert::<ReleasedLog>(&results).unwrap(), Vec::from_iter(states.iter().map(write)));
    assert!(bincode::serde::encode_to_vec(again, config).unwrap() == bytes);
}

#[test]
fn the_log_of_format_1_replays_to_its_results_and_snapshots() {
    check_released(
        1,
        |it: &released::State| it.upgrade(None).unwrap(),
        |it| released::State::of(it).unwrap().0,
    );
}

#[test]
fn the_log_of_format_2_replays_to_its_results_and_snapshots() {
    check_released(
        2,
        |(state, categories): &(released::State, _)| state.upgrade(Some(categories)).unwrap(),
        |state| released::State::of(state).unwrap(),
    );
}

#[test]
fn the_log_and_snapshots_of_format_3_open_and_the_log_replays_to_its_results() {
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() && !std::fs::exists(path(FORMAT)).unwrap() {
        std::fs::write(path(FORMAT), stored::encode(Vec::new(), &replay(FORMAT, record())).unwrap()).unwrap();
    }
    let (log, snapshots): (Log, Vec<State>) = stored::decode(&std::fs::read(path(3)).unwrap()).unwrap();
    let (results, states) = replay(3, log.iter().map(|(command, _)| command.clone()));
    assert!(results == log);
    assert_eq!(snapshots.len(), 6);
    for (replayed, stored) in states.iter().zip(&snapshots) {
        assert_eq!(stored.invariant_violations(), Vec::<String>::new());
        assert_eq!((replayed.version(), replayed.streams()), (stored.version(), stored.streams()));
        assert_eq!(replayed.groups(), stored.groups());
    }
    let has_more_slices_than_shards = |state: &State| {
        state.groups().iter().any(|it| {
            let group = state.group_shards(&it.stream_prefix, &it.consumer_group, &Default::default());
            let slices = group.iter().flat_map(|group| &group.shards).flat_map(|shard| &shard.slices);
            slices.count() > it.shard_count as usize
        })
    };
    assert!(snapshots.iter().any(has_more_slices_than_shards));
    assert!(snapshots.iter().any(|state| state.streams().streams.iter().any(|stream| stream.ever_packed)));
}

#[test]
fn a_field_and_a_variant_can_be_added_to_what_is_stored() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Before {
        Set { to: u32 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum After {
        Clear,
        Set {
            #[serde(default)]
            forced: bool,
            to: u32,
        },
    }
    let bytes = stored::encode(Vec::new(), &Before::Set { to: 7 }).unwrap();
    assert_eq!(stored::decode::<After>(&bytes).unwrap(), After::Set { forced: false, to: 7 });
    assert_eq!(convert::<Before>(&After::Set { forced: true, to: 7 }).unwrap(), Before::Set { to: 7 });
    assert!(convert::<Before>(&After::Clear).unwrap_err().to_string().contains("Clear"));
    assert!(matches!(stored::decode::<Before>(&[&bytes[..], &[0]].concat()), Err(StoredError::LeftOver(1))));
}
