//! Taking over keys that exist.

use std::collections::BTreeSet;

use rsc_core::{Answer, Deployment, NewStream, Op, Progress, Rejection, Step};
use rsc_protocol::http::Adopt;

use crate::world::*;

fn adopt(shards: u32, groups: &[&str]) -> Op {
    let (new, _) = NewStream::adopted(&Adopt::default(), shards, Deployment::default()).unwrap();
    Op::AdoptStream { stream: orders(), new, groups: groups.iter().map(|it| it.parse().unwrap()).collect() }
}

fn switched() -> World {
    let mut w = World::empty();
    w.state.switch(2);
    w
}

#[test]
fn no_sync_of_an_adoption_moves_a_group_or_refuses_its_key() {
    let mut w = switched();
    let Ok(Answer::Stream(stream)) = w.run(adopt(2, &["audit", "billing"])) else { panic!() };
    assert_eq!((stream.shard_count, stream.consumer_groups.len()), (2, 2));
    assert_eq!(w.steps.len(), 2);
    for step in &w.steps {
        let Step::Sync { spec, wait_for_replicas: true } = step else { panic!("{step:?}") };
        assert!(!spec.fresh && spec.groups.iter().all(|group| group.reset.is_none() && !group.rewind));
        assert_eq!(BTreeSet::from_iter(spec.groups.iter().map(|group| group.incarnation)).len(), 2);
    }
    assert_eq!(w.join(Member::v1("a")).reads(), [0, 1]);
    assert_eq!(w.state.losses(), []);
}

#[test]
fn an_adoption_that_redis_holds_up_deletes_nothing_and_a_later_leader_finishes_it() {
    let mut w = switched();
    w.redis.down.insert("orders:1".into());
    let first = w.apply_as(Some("id"), adopt(2, &["billing"])).unwrap();
    w.pass(120.0);
    w.fail_over();
    w.pass(120.0);
    assert_eq!(w.state.progress(&first), Progress::Waiting(None));
    assert!(!w.steps.iter().any(|step| matches!(step, Step::Delete(_))));
    assert_eq!(w.state.check_adoptable(&orders(), "another"), Ok(true));

    // The retry may find other keys and groups than the first try did.
    assert_eq!(w.apply_as(Some("id"), adopt(3, &[])), Ok(first.clone()));
    let concurrent = w.apply(adopt(2, &[])).unwrap();
    w.redis.down.clear();
    assert!(matches!(w.wait(&first), Ok(Answer::Stream(stream)) if stream.shard_count == 2));
    assert_eq!(w.wait(&concurrent), Err(Rejection::StreamExists(orders())));
    assert_eq!(w.state.losses(), []);
}
