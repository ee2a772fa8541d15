//! Held keys go where a new generation routes them, however often a move is interrupted, repeated or late.

use std::num::NonZeroU32;

use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_testkit::{Redis, eventually};

use crate::owner::{ALL, DAY, Owner, adding, hash, keys_in, naming, reason};
use crate::redis_world::replicated;
use crate::world::Shard;

on_both!(
    keys_go_with_their_state_and_come_back,
    a_move_fences_earlier_grants_and_redrives_and_later_grants_fence_it,
    a_move_waits_for_its_target,
    what_a_retiring_shard_has_lost_is_reported_in_another,
);

/// More records than one page has.
const LONG: usize = 5000;

fn move_of(source: &Shard, index: u32, version: u64, targets: &[&Shard]) -> MoveHeld {
    MoveHeld {
        of: source.of(),
        shard: ShardIndex(index),
        version: Version(version),
        generation: Generation(version / 10),
        targets: targets.iter().map(|target| target.spec.shard.clone()).collect(),
    }
}

impl Shard {
    async fn neighbour(&self) -> Self {
        Self::on(self.shards.redis().clone()).await
    }

    async fn run_move(&self, request: &MoveHeld) -> Result<(), Denied> {
        self.shards.move_held(request).await.unwrap()
    }

    /// Holds a queue of `count` records of the key `k`.
    async fn holding(&self, count: usize) -> (Owner, Vec<HeldRecord>) {
        let ((mut owner, _), records) = (self.own(ALL, 30).await, self.store_keys(vec!["k"; count]).await);
        owner.hold(&records).await;
        (owner, records)
    }

    async fn held_ids(&self) -> Vec<RecordId> {
        let (mut ids, mut from) = (Vec::new(), None);
        loop {
            let (page, next) = self.shards.held_ids(&self.of(), from).await.unwrap();
            ids.extend(page.into_iter().map(|(_, id)| id));
            from = next;
            if from.is_none() {
                return ids;
            }
        }
    }
}

fn ids(records: &[HeldRecord]) -> Vec<RecordId> {
    records.iter().map(HeldRecord::id).collect()
}

async fn keys_go_with_their_state_and_come_back(source: Shard) {
    let all = [source.clone(), source.neighbour().await, source.neighbour().await];
    // More keys than one page lists, and some that are longer than a list shows.
    let keys = Vec::from_iter(keys_in(ALL).take(1100).chain((0..9).map(|n| format!("{n:0>200}"))));
    let ((mut owner, _), records) = (source.own(ALL, 30).await, source.store_keys(&keys).await);
    let retry = RetryState { attempts: 4, failures: 3, due_in: DAY, is_delayed: true };
    let failed = |first: &[HeldRecord]| KeyUpdate {
        retry: Some((first[0].id(), retry, "down".into())),
        ..adding(first)
    };
    let keyless = source.store([Record::new("x")]).await;
    owner.update(records.chunks(1).chain([&keyless[..]]).map(failed)).await.unwrap();

    source.run_move(&move_of(&source, 0, 40, &all.each_ref())).await.unwrap();
    for (index, shard) in (0..).zip(&all) {
        let is_routed = |key: &&String| shard_for_key(key.as_bytes(), NonZeroU32::new(3).unwrap()).0 == index;
        let mut expected = Vec::from_iter(keys.iter().filter(is_routed).map(|key| hash(key)));
        expected.extend((index == 0).then_some(KeyHash::NO_KEY));
        expected.sort();
        let listed = shard.held_keys().await;
        assert_eq!(Vec::from_iter(listed.iter().map(|it| it.held.key)), expected);
        for HeldKeyDetail { held, error, .. } in listed {
            assert_eq!((RetryState { due_in: DAY, ..held.retry }, &*error), (retry, "down"));
            assert_eq!((held.retry.due_in > DAY / 2, held.through == EntryId::ZERO), (true, index > 0));
        }
    }

    for (index, shard) in (0..).zip(&all) {
        shard.run_move(&move_of(shard, index, 50, &[&source])).await.unwrap();
    }
    let (mut owner, claimed) = source.own(ALL, 51).await;
    assert_eq!((claimed.held.len(), all[1].group().await.held), (keys.len() + 1, HeldTotals::default()));
    assert_eq!(owner.read(&keys[1108]).await, records[1108..]);
}

async fn a_move_fences_earlier_grants_and_redrives_and_later_grants_fence_it(source: Shard) {
    let (target, (mut owner, records)) = (source.neighbour().await, source.holding(2).await);
    let (request, redrive) = (move_of(&source, 0, 30, &[&target]), source.redrive_of("k"));
    source.run_move(&request).await.unwrap();
    assert_eq!(owner.update([adding(&records)]).await, Err(Denied::Unclaimed));
    assert_eq!((owner.claim().await, source.redrive(&redrive).await), (Err(Denied::Fenced), Redriven::Stale));
    assert_eq!(target.claim(&target.grant(30)).await, Err(Denied::Fenced));

    source.own(ALL, 31).await;
    assert_eq!(source.run_move(&request).await, Err(Denied::Fenced));
    assert_eq!((source.held_ids().await, target.held_ids().await), (vec![], ids(&records)));
}

async fn a_move_waits_for_its_target(source: Shard) {
    let (mut target, (_, records)) = (source.neighbour().await, source.holding(2).await);
    let request = move_of(&source, 0, 40, &[&target]);
    target.run("DEL GUARD").await;
    assert_eq!(
        (source.run_move(&request).await, source.held_ids().await),
        (Err(Denied::NoGuard), ids(&records))
    );
    target.sync(|_| ()).await;
    assert_eq!((source.run_move(&request).await, target.held_ids().await), (Ok(()), ids(&records)));
}

async fn what_a_retiring_shard_has_lost_is_reported_in_another(source: Shard) {
    let (target, _) = (source.neighbour().await, source.holding(3).await);
    source.run(&format!("DEL {}", source.held_key())).await;
    for _ in 0..2 {
        source.run_move(&move_of(&source, 0, 40, &[&target])).await.unwrap();
    }
    assert_eq!(target.own(ALL, 41).await.1.missed, 3);
}

/// Stops a move before each kind of step, lets another finish it, and then lets the step arrive.
#[tokio::test]
async fn a_move_that_is_interrupted_and_resumes_late_repeats_no_record() {
    let server = Redis::builder().proxied().start().await.unwrap();
    for (step, is_granted) in [("copy", false), ("copy", true), ("remove", false)] {
        let source = Shard::at(&server.direct_url()).await;
        let (target, (_, records)) = (source.neighbour().await, source.holding(LONG).await);
        let request = move_of(&source, 0, 40, &[&target]);
        let deposed = rsc_shard::Shards::new(crate::world::connect(&server.url(), DAY).await);
        let trap = server.proxy().hold_request(format!("\r\n{step}\r\n"));

        let (late, left) = tokio::join!(deposed.move_held(&request), async {
            trap.caught().await;
            source.run_move(&request).await.unwrap();
            assert_eq!((source.held_ids().await, target.held_ids().await), (vec![], ids(&records)));
            if is_granted {
                let remove = ids(&records[..10]);
                target
                    .own(ALL, 41)
                    .await
                    .0
                    .update([KeyUpdate { remove, ..naming(hash("k")) }])
                    .await
                    .unwrap();
            } else {
                target.manage("k", HeldAction::GiveUpMany(10, reason())).await;
            }
            trap.release().await;
            ids(&records[10..])
        });
        assert_eq!(late.unwrap(), if is_granted { Err(Denied::Fenced) } else { Ok(()) });
        assert_eq!((source.held_ids().await, target.held_ids().await), (vec![], left));
    }
}

#[tokio::test]
async fn a_late_copy_does_not_bring_back_a_key_that_an_operator_gave_up() {
    let server = Redis::builder().proxied().start().await.unwrap();
    let source = Shard::at(&server.url()).await;
    let (target, _) = (source.neighbour().await, source.holding(2).await);
    let request = move_of(&source, 0, 40, &[&target]);
    let lost_reply = server.proxy().drop_reply_to("\r\ncopy\r\n");
    assert!(source.shards.move_held(&request).await.unwrap_err().may_have_run());
    lost_reply.dropped().await;

    assert_eq!(target.manage("k", HeldAction::GiveUpMany(2, reason())).await.letters.len(), 2);
    source.run_move(&request).await.unwrap();
    assert_eq!((source.held_ids().await, target.held_ids().await), (vec![], vec![]));
}

#[tokio::test]
async fn nothing_is_held_or_moved_on_the_word_of_a_primary_that_is_being_replaced() {
    let (primary, replicas) = replicated(1).await;
    let source = Shard::at(&[&primary, &replicas[0]].map(Redis::url).join(",")).await;
    let (target, (owner, records)) = (source.neighbour().await, source.holding(2).await);
    let more = source.store_keys(["k"]).await;
    let has_target = async || replicas[0].call::<bool>(&["EXISTS", &target.guard()]).await.unwrap();
    eventually("the replica", has_target).await;
    replicas[0].call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();

    for error in [
        source.shards.update_held(&owner.request([adding(&more)])).await.unwrap_err(),
        source.shards.redrive(&source.redrive_of("other")).await.unwrap_err(),
        source.shards.move_held(&move_of(&source, 0, 40, &[&target])).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("failover"), "{error}");
    }
    assert!(source.held_ids().await.contains(&records[0].id()), "it left before its copy was safe");
}
