//! Held keys in one shard: their owner's updates, redrives, and an operator's requests.

use std::time::Duration;

use rsc_protocol::limits::{HELD_BYTES, HELD_KEYS, HELD_READ_RECORDS, HELD_RECORD_OVERHEAD, RECORD_BYTES};
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::ErrorKind;

use crate::owner::{ALL, DAY, HIGH, LOW, Owner, adding, hash, keys_in, naming, reason, two_keys};
use crate::world::Shard;

on_both!(
    a_held_key_outlives_its_owner_and_the_trimming_of_its_records,
    a_record_is_held_once_and_leaves_from_anywhere_near_the_front,
    an_update_takes_effect_once_and_never_after_a_new_claim,
    a_rollback_leaves_no_position_past_a_record_that_is_no_longer_held,
    held_records_that_redis_loses_are_reported_once,
    a_lost_guard_finds_the_held_keys_again,
    a_held_record_becomes_one_letter,
    an_operator_retries_a_key_or_gives_up_its_records,
    a_redrive_reaches_the_owner_of_its_key_whatever_arrives_late,
    a_redrive_is_stale_once_its_generation_is_sealed,
    a_seek_and_a_deleted_group_drop_the_held_keys,
    a_shard_that_holds_keys_is_not_removed,
);

/// The owner of the whole shard, which holds these three records of the key `k`.
async fn holding(shard: &Shard) -> (Owner, Vec<HeldRecord>) {
    let ((mut owner, _), records) = (shard.own(ALL, 30).await, shard.store_keys(["k"; 3]).await);
    owner.hold(&records).await;
    (owner, records)
}

async fn start() -> (rsc_testkit::Redis, Shard) {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    (server, shard)
}

async fn a_held_key_outlives_its_owner_and_the_trimming_of_its_records(shard: Shard) {
    let [low, high] = two_keys();
    let ((mut owner, _), records) =
        (shard.own(ALL, 30).await, shard.store_keys([&low, &low, &high, &high]).await);
    let retry = RetryState { attempts: 3, failures: 2, due_in: 3 * DAY, is_delayed: true };
    let failed =
        KeyUpdate { retry: Some((records[0].id(), retry, "no route".into())), ..adding(&records[..2]) };
    owner.update([failed]).await.unwrap();
    owner.commit(&records[3], 4, 4).await.unwrap();
    assert_eq!((shard.trim(0, 0).await, shard.group().await.lag), (4, Some(2)));

    assert_eq!(shard.own(HIGH, 31).await.1.held, []);
    let (mut heir, claimed) = shard.own(LOW, 32).await;
    let [held] = claimed.held[..] else { panic!("{claimed:?}") };
    assert_eq!((held.key, held.first, held.records), (hash(&low), records[0].id(), 2));
    assert_eq!((held.through, RetryState { due_in: 3 * DAY, ..held.retry }), (records[1].entry.id, retry));
    assert!((2 * DAY..=3 * DAY).contains(&held.retry.due_in));
    assert_eq!(heir.read(&low).await, records[..2]);
    let listed = shard.held_keys().await.remove(0);
    assert_eq!((listed.preview, &*listed.error), (Some(low.clone().into()), "no route"));
    assert!(shard.shards.held_memory(&shard.of()).await.unwrap() > Some(listed.bytes));

    let handled = |record: &HeldRecord| KeyUpdate { remove: vec![record.id()], ..naming(hash(&low)) };
    let next = heir.update([handled(&records[0])]).await.unwrap().keys[0].held.unwrap();
    assert_eq!((next.first, next.retry), (records[1].id(), RetryState::default()));
    assert_eq!(heir.update([handled(&records[1])]).await.unwrap().keys[0].held, None);
    let group = shard.group().await;
    assert_eq!((group.held, group.lag), (HeldTotals::default(), Some(0)));
    assert_eq!(shard.raw::<Vec<String>>(&format!("HKEYS {}", shard.held_key())).await, ["totals"]);
}

async fn a_record_is_held_once_and_leaves_from_anywhere_near_the_front(shard: Shard) {
    let ((mut owner, _), mut records) = (shard.own(ALL, 30).await, shard.store_keys(["k"; 2100]).await);
    owner.hold(&records[..200]).await;
    owner.hold(&records[100..]).await;
    let remove = [1, 7, HELD_READ_RECORDS, HELD_READ_RECORDS + 1].map(|n| records[n].id()).to_vec();
    owner.update([KeyUpdate { remove, ..naming(hash("k")) }]).await.unwrap();
    [HELD_READ_RECORDS, 7, 1].into_iter().for_each(|n| _ = records.remove(n));
    assert_eq!(owner.read("k").await, records[..HELD_READ_RECORDS]);

    let (first, next) = shard.shards.held_ids(&shard.of(), None).await.unwrap();
    let (rest, end) = shard.shards.held_ids(&shard.of(), Some(next.unwrap())).await.unwrap();
    assert_eq!(
        ([first, rest].concat(), end),
        (records.iter().map(|it| (hash("k"), it.id())).collect(), None)
    );
}

async fn an_update_takes_effect_once_and_never_after_a_new_claim(shard: Shard) {
    let ((mut owner, _), records) = (shard.own(ALL, 30).await, shard.store_keys(["k"; 2]).await);
    let mut repeat = owner.clone();
    owner.hold(&records[..1]).await;
    owner.update([KeyUpdate { remove: vec![records[0].id()], ..naming(hash("k")) }]).await.unwrap();
    assert_eq!(repeat.update([adding(&records[..1])]).await, Err(Denied::Unclaimed));

    let mut late = owner.clone();
    assert_eq!(owner.claim().await.unwrap().held, []);
    assert_eq!(late.update([adding(&records[1..])]).await, Err(Denied::Unclaimed));
    shard.own(ALL, 31).await;
    assert_eq!(owner.update([adding(&records[1..])]).await, Err(Denied::Fenced));
    assert_eq!(shard.held_keys().await, []);

    owner.grant = shard.claim_epoch(32).await;
    let by_shard = shard.shards.update_held(&owner.request([adding(&records)])).await;
    assert_eq!(by_shard.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn a_rollback_leaves_no_position_past_a_record_that_is_no_longer_held(shard: Shard) {
    let ((mut owner, _), records) = (shard.own(ALL, 30).await, shard.store_keys(["k"]).await);
    let copy = format!("{}:copy", shard.guard());
    shard.run(&format!("COPY GUARD {copy}")).await;
    owner.hold(&records).await;
    shard.run(&format!("RENAME {copy} GUARD")).await;
    shard.run(&format!("DEL {}", shard.held_key())).await;

    assert_eq!(owner.commit(&records[0], 1, 1).await, Err(Denied::Unclaimed));
    let claimed = owner.claim().await.unwrap();
    assert_eq!((claimed.position, claimed.progress.updates, claimed.missed), (EntryId::ZERO, 0, 0));
}

async fn held_records_that_redis_loses_are_reported_once(shard: Shard) {
    let (mut owner, records) = holding(&shard).await;
    shard.run(&format!("DEL {}", shard.held_key())).await;
    assert_eq!(owner.update([naming(hash("k"))]).await, Err(Denied::Unclaimed));
    assert_eq!(owner.give_up(&records[0]).await, Err(Denied::Unclaimed));
    // New totals do not hide it.
    shard.redrive(&shard.redrive_of("other")).await;
    let claimed = owner.claim().await.unwrap();
    assert_eq!((claimed.missed, claimed.held.len()), (3, 1));
    assert_eq!(owner.claim().await.unwrap().missed, 0);
}

async fn a_lost_guard_finds_the_held_keys_again(mut shard: Shard) {
    let (mut owner, records) = holding(&shard).await;
    owner.commit(&records[2], 3, 3).await.unwrap();
    shard.run("DEL GUARD").await;
    assert_eq!(shard.sync(|_| ()).await.groups[0].lag, Some(3));
    assert_eq!(owner.claim().await.unwrap().held.len(), 1);
    assert_eq!(owner.read("k").await, records);
}

async fn a_held_record_becomes_one_letter(shard: Shard) {
    let (mut owner, _) = shard.own(ALL, 30).await;
    let record = Record::new(vec![0xff; 70_000]).with_field("", vec![0; 40]);
    let records = shard.store([record.clone().with_key(vec![0xfe, 0]), record]).await;
    owner.update([adding(&records[..1]), adding(&records[1..])]).await.unwrap();
    assert!(shard.group().await.held.has_keyless);
    assert_eq!(shard.skip(records[0].entry.id, None).await, DeadLetterOutcome::Settled, "it is held");

    for record in &records {
        assert!(matches!(owner.give_up(record).await, Ok(DeadLetterOutcome::Stored(_))));
        assert_eq!(owner.give_up(record).await, Ok(DeadLetterOutcome::Settled));
    }
    assert_eq!(shard.given_up().await, Vec::from_iter(records.iter().map(|it| Entry::clone(&it.entry))));
    // The position has not passed them, and the next owner must not handle them.
    let (_, claimed) = shard.own(ALL, 31).await;
    assert_eq!((claimed.acked, claimed.held), (records.iter().map(|it| it.entry.id).collect(), vec![]));
}

async fn an_operator_retries_a_key_or_gives_up_its_records(shard: Shard) {
    let [key, _] = two_keys();
    let ((mut owner, _), (other, _)) = (shard.own(LOW, 30).await, shard.own(HIGH, 30).await);
    let records = shard.store_keys([&key; 300]).await;
    let retry = Some((records[0].id(), RetryState { due_in: DAY, ..RetryState::default() }, "".into()));
    owner.update([KeyUpdate { retry, ..adding(&records) }]).await.unwrap();
    assert_eq!(shard.manage("unknown", HeldAction::Retry).await, HeldManaged::default());
    let mistaken = shard.manage(&key, HeldAction::GiveUpFirst(records[1].id(), reason())).await;
    assert_eq!((mistaken.letters, mistaken.left, owner.check().await), (vec![], 300, Ok(())));

    shard.manage(&key, HeldAction::Retry).await;
    assert_eq!((owner.check().await, other.check().await), (Err(Denied::Unclaimed), Ok(())));
    let held = owner.claim().await.unwrap().held[0];
    assert_eq!((held.is_urged, held.retry.due_in), (true, Duration::ZERO));

    for letters in [1, 0] {
        let done = shard.manage(&key, HeldAction::GiveUpFirst(records[0].id(), reason())).await;
        assert_eq!((done.letters.len(), done.left), (letters, 299));
    }
    assert!(!owner.claim().await.unwrap().held[0].is_urged);
    for (count, left) in [(2, 297), (u64::MAX, 41), (u64::MAX, 0)] {
        assert_eq!(shard.manage(&key, HeldAction::GiveUpMany(count, reason())).await.left, left);
    }
    assert_eq!(shard.given_up().await, Vec::from_iter(records.iter().map(|it| Entry::clone(&it.entry))));
}

async fn a_redrive_reaches_the_owner_of_its_key_whatever_arrives_late(shard: Shard) {
    let last = shard.fill(2).await[1];
    for (key, grant) in [("a", shard.grant(30)), ("b", shard.slice_grant(ALL, 31))] {
        let claim = |number| Claim { grant: grant.clone(), seen: None, forked: false, number };
        shard.shards.claim(&claim(2)).await.unwrap().unwrap();
        let redrive = shard.redrive_of(key);
        let Redriven::Stored(id) = shard.redrive(&redrive).await else { panic!("not stored") };
        assert!(id > last && id.seq >= 1 << 40);
        for late in [1, 2] {
            shard.shards.claim(&claim(late)).await.unwrap().unwrap();
            assert_eq!(shard.fetch(&grant, last, 1).await, Err(Denied::Unclaimed));
        }

        let claimed = shard.shards.claim(&claim(3)).await.unwrap().unwrap();
        assert_eq!(Vec::from_iter(claimed.held.iter().map(|it| (it.first.id, it.after))), [(id, last)]);
        let mut owner = Owner { shard: shard.clone(), grant, progress: claimed.progress };
        owner.progress.claim = 2;
        assert_eq!(owner.update([naming(hash(key))]).await.map(drop), Err(Denied::Unclaimed));
        owner.progress.claim = 3;
        let read = owner.read(key).await;
        assert_eq!(*read[0].entry, Entry { id, record: redrive.record });
        owner.update([KeyUpdate { remove: vec![read[0].id()], ..naming(hash(key)) }]).await.unwrap();
    }
    assert_eq!(shard.view().await.length, 2, "no other group can see it");
}

async fn a_redrive_is_stale_once_its_generation_is_sealed(mut shard: Shard) {
    let unmoved = Redrive { is_moved: false, ..shard.redrive_of("k") };
    assert!(matches!(shard.redrive(&unmoved).await, Redriven::Stored(_)));
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    assert_eq!(shard.redrive(&unmoved).await, Redriven::Stale);
    assert!(matches!(shard.redrive(&shard.redrive_of("k")).await, Redriven::Stored(_)));
    assert_eq!(shard.group().await.held.records, 2);
}

async fn a_seek_and_a_deleted_group_drop_the_held_keys(mut shard: Shard) {
    let (exists, (_, records)) = (format!("EXISTS {}", shard.held_key()), holding(&shard).await);
    shard.own(HIGH, 31).await;
    let (late, reset) = (shard.redrive_of("k"), Some((Version(21), Reset::After(records[0].entry.id))));
    let group = shard
        .sync(|spec| (spec.groups[0].epoch.0, spec.groups[0].reset) = (32, reset))
        .await
        .groups
        .remove(0);
    assert_eq!((group.held.records, group.slices.len(), group.lag), (0, 0, Some(2)));
    assert_eq!(shard.redrive(&late).await, Redriven::Stale, "it was routed before the seek");
    assert!(!shard.raw::<bool>(&exists).await);

    let (mut owner, claimed) = shard.own(ALL, 33).await;
    assert_eq!((claimed.missed, claimed.held), (0, vec![]));
    owner.hold(&records[1..]).await;
    shard.own(HIGH, 34).await;
    assert_eq!(shard.sync(|_| ()).await.groups[0].held.records, 2, "the seek is made once");
    shard.sync(|spec| spec.groups.clear()).await;
    let fields: Vec<String> = shard.raw("HKEYS GUARD").await;
    assert!(!fields.iter().any(|field| field.contains("billing") || field.ends_with(":11")), "{fields:?}");
    assert!(!shard.raw::<bool>(&exists).await);
}

async fn a_shard_that_holds_keys_is_not_removed(shard: Shard) {
    let (mut owner, records) = holding(&shard).await;
    owner.commit(&records[2], 3, 3).await.unwrap();
    shard.trim(0, 0).await;
    assert_eq!(
        (shard.delete(40, true).await, shard.delete(41, false).await),
        (Deleted::NotEmpty, Deleted::Done)
    );
    assert!(!shard.raw::<bool>(&format!("EXISTS {}", shard.held_key())).await);
}

#[tokio::test]
async fn past_the_limit_on_keys_only_those_that_are_held_take_records() {
    let (_server, shard) = start().await;
    let keys = Vec::from_iter(keys_in(ALL).take(HELD_KEYS as usize + 1));
    let ((mut owner, _), records) = (shard.own(ALL, 30).await, shard.store_keys(&keys).await);
    let updated = owner.update(records.chunks(1).map(adding)).await.unwrap();
    assert_eq!((updated.is_full, updated.keys.last()), (true, Some(&KeyUpdated::default())));
    assert_eq!(shard.redrive(&shard.redrive_of("new")).await, Redriven::Full);
    owner.hold(&shard.store_keys([&keys[0]]).await).await;

    let claimed = Vec::from_iter(owner.claim().await.unwrap().held.iter().map(|held| held.key));
    assert!(claimed.is_sorted() && claimed.len() == HELD_KEYS as usize);
    let (page, more) = shard.shards.held_keys(&shard.of(), Some(claimed[18_500]), usize::MAX).await.unwrap();
    assert_eq!(
        (Vec::from_iter(page.iter().map(|it| it.held.key)), more),
        (claimed[18_501..19_501].to_vec(), true)
    );
}

#[tokio::test]
async fn the_largest_records_are_held_up_to_the_limit_and_read_one_at_a_time_on_full_memory() {
    let (_server, shard) = start().await;
    let record = Record::new(vec![7; RECORD_BYTES - 100]).with_key("k");
    let fitting = HELD_BYTES.div_ceil(record.size() as u64 + HELD_RECORD_OVERHEAD) as usize;
    let ((mut owner, _), records) = (shard.own(ALL, 30).await, shard.store(vec![record; fitting + 1]).await);
    shard.run("CONFIG SET maxmemory 1").await;
    for (n, record) in records.chunks(1).enumerate() {
        let updated = owner.update([adding(record)]).await.unwrap();
        assert_eq!((updated.keys[0].added == 1, updated.is_full), (n < fitting, n == fitting));
    }
    assert!(owner.read("k").await == records[..1]);
    let done = shard.manage("k", HeldAction::GiveUpMany(5, reason())).await;
    assert_eq!((done.letters.len(), done.left), (1, fitting as u64 - 1));
    owner.claim().await.unwrap();
    owner.hold(&records[fitting..]).await;
}

#[tokio::test]
async fn a_held_record_stays_while_the_dead_letters_are_full() {
    let (server, shard) = start().await;
    let (owner, records) = holding(&shard).await;
    owner.give_up(&records[0]).await.unwrap();
    let full = format!("1 {}", limits::DEAD_LETTER_BYTES - 1);
    server.call::<()>(&["HSET", &shard.guard(), "letters:11", &full]).await.unwrap();
    let done = shard.manage("k", HeldAction::GiveUpMany(5, reason())).await;
    assert_eq!((done.letters.len(), done.left, done.is_full), (1, 1, true));
    let (owner, _) = shard.own(ALL, 31).await;
    assert_eq!(owner.give_up(&records[2]).await, Ok(DeadLetterOutcome::Full));
    assert_eq!(shard.held_keys().await[0].held.first, records[2].id());
}
