//! How many members a group could use.

use rsc_core::Op;
use rsc_protocol::GroupOrder::{self, Key, Shard};
use rsc_protocol::http::SliceLoad;

use crate::workers::{IDLE, backlog};
use crate::world::*;

fn busy(busy_percent: u8) -> SliceLoad {
    SliceLoad { busy_percent, ..IDLE }
}

/// With one member, which reports `load` for each of four shards.
fn useful(order: GroupOrder, load: Option<SliceLoad>) -> u32 {
    let mut w = World::ordered_by(order, 4);
    let mut workers = w.hire(1);
    workers[0].usual_load = load;
    w.report(&mut workers[0]);
    w.status().useful_members.unwrap()
}

#[test]
fn a_group_ordered_by_shard_can_use_one_member_for_each_busy_shard() {
    let loads = [Some(IDLE), Some(busy(30)), Some(busy(100)), Some(backlog(600_000, 0x8000)), None];
    assert_eq!(loads.map(|load| useful(Shard, load)), [1, 2, 4, 4, 4]);
}

#[test]
fn a_group_ordered_by_key_can_use_more_for_a_backlog_that_can_be_shared() {
    let deep = backlog(600_000, 0x8000);
    let loads = [IDLE, busy(100), backlog(1000, 0x8000), deep, SliceLoad { split_at: None, ..deep }];
    assert_eq!(loads.map(|load| useful(Key, Some(load))), [1, 6, 8, 32, 4]);
}

#[test]
fn spare_members_do_not_raise_it() {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(6);
    workers.iter_mut().for_each(|worker| worker.usual_load = Some(busy(10)));
    w.work(10, &mut workers);
    assert_eq!((w.slice_count(), w.status().useful_members), (6, Some(1)));
}

#[test]
fn without_members_it_counts_the_shards_that_have_records() {
    let mut w = World::ordered_by(Shard, 4);
    assert_eq!(w.status().useful_members, Some(1));
    (0..3).for_each(|shard| _ = w.redis.shard(shard).write(1));
    assert_eq!(w.status().useful_members, Some(3));
    w.run(Op::SetPaused { stream: orders(), group: billing(), paused: true }).unwrap();
    assert_eq!(w.status().useful_members, Some(1));
}
