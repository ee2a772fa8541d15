//! A category lives exactly as long as its feed, and only in format 2.

use rsc_core::{Deployment, Op, Rejection};
use rsc_protocol::{Incarnation, StreamName};

use crate::world::*;

fn bank() -> StreamName {
    "bank".parse().unwrap()
}

fn create(stream: StreamName) -> Op {
    Op::create_category(stream, &shards(2), Deployment::default()).unwrap()
}

fn confirm(w: &World, stream: StreamName) -> Op {
    let feed = w.state.stream(&stream).map_or(Incarnation(0), |feed| feed.incarnation);
    Op::ConfirmCategory { stream, feed }
}

pub(crate) fn any_category_op(rng: &mut fastrand::Rng, w: &World) -> Op {
    let stream: StreamName = ["bank", "shop", "orders"][rng.usize(..3)].parse().unwrap();
    match rng.u8(..6) {
        0 | 1 => create(stream),
        2 | 3 => confirm(w, stream),
        4 => Op::DeleteCategory { stream, force: rng.bool() },
        _ => Op::DeleteStream { stream, force: true },
    }
}

fn switched() -> World {
    let mut w = World::new(1);
    w.state.switch(2);
    w
}

#[test]
fn a_command_of_format_2_leaves_no_trace_before_the_switch() {
    let mut w = World::new(1);
    let before = w.state.clone();
    assert!(w.apply_as(Some("id"), create(bank())).unwrap_err().to_string().contains("format 2"));
    assert_eq!(w.state, before);
}

#[test]
fn a_category_is_hidden_until_its_buckets_are_confirmed_and_a_later_create_finishes_it() {
    let mut w = switched();
    let first = w.run(create(bank())).unwrap();
    assert_eq!(w.state.category(&bank()), Err(Rejection::UnknownCategory(bank())));
    assert_eq!(w.run(create(bank())).unwrap(), first);
    let of_another_feed = w.run(Op::ConfirmCategory { stream: bank(), feed: Incarnation(1) });
    assert_eq!(of_another_feed, Err(Rejection::UnknownCategory(bank())));
    w.run(confirm(&w, bank())).unwrap();
    assert_eq!(w.state.category(&bank()).unwrap().buckets, 128);
    assert_eq!(w.run(create(bank())), Err(Rejection::CategoryExists(bank())));
    assert_eq!(w.run(create(orders())), Err(Rejection::StreamExists(orders())));
}

#[test]
fn a_feed_goes_only_with_its_category() {
    let mut w = switched();
    w.run(create(bank())).unwrap();
    assert_eq!(w.run(Op::DeleteStream { stream: bank(), force: true }), Err(Rejection::IsFeed(bank())));
    let of_a_stream = w.run(Op::DeleteCategory { stream: orders(), force: true });
    assert_eq!(of_a_stream, Err(Rejection::UnknownCategory(orders())));
    w.run(Op::DeleteCategory { stream: bank(), force: false }).unwrap();
    w.run(create_stream("bank", &shards(1))).unwrap();
    assert_eq!(w.state.check_not_feed(&bank()), Ok(()));
}
