//! Shards that hold packed batches. Whatever a request counts or names is a record, never an entry.

use std::time::Duration;

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::{ConnectionKind, ErrorKind, cmd};
use tokio::time::Instant;

use crate::world::{Shard, fetch, ids, records};

on_both!(
    a_batch_is_one_entry_and_is_read_from_any_record,
    lag_is_exact_at_every_position_of_a_mixed_shard,
    trimming_never_takes_a_batch_that_a_group_is_inside,
    the_length_stays_exact_behind_a_long_plain_stretch,
    records_that_another_program_trims_are_counted_as_missed,
    max_len_counts_records,
    a_guard_that_is_not_packed_stores_plain_entries_and_its_layout_stays,
    ids_rise_past_other_writers_and_cuts,
    a_record_inside_a_batch_becomes_a_dead_letter,
    a_damaged_batch_is_kept_as_a_dead_letter_and_named,
    a_lost_guard_is_rebuilt_with_its_counts,
    a_batch_left_pending_outlives_the_acknowledgement_of_its_last_record,
);

const DAY_MS: u64 = 86_400_000;

async fn packed(mut shard: Shard) -> Shard {
    shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Packed, GuardLayout::V2)).await;
    shard
}

async fn fill_each(shard: &Shard, counts: &[usize]) -> Vec<EntryId> {
    let mut all = Vec::new();
    for &count in counts {
        all.extend(shard.fill(count).await);
    }
    all
}

fn group_ref(shard: &Shard) -> GroupRef {
    let group = &shard.spec.groups[0];
    GroupRef { shard: shard.spec.shard.clone(), group: group.name.clone(), incarnation: group.incarnation }
}

async fn a_batch_is_one_entry_and_is_read_from_any_record(shard: Shard) {
    let shard = packed(shard).await;
    let stored = shard.append(1, 50).await;
    assert_eq!(shard.append(1, 50).await, stored, "a repeat gets the first answer");
    let Appended::Stored { first } = stored else { panic!("{stored:?}") };
    let later = shard.fill(10).await;
    assert_eq!(shard.raw::<u64>("XLEN KEY").await, 2);

    let grant = shard.claim_epoch(30).await;
    let fetched = shard.fetch(&grant, first.plus(19), 1).await.unwrap();
    assert_eq!(ids(&fetched), Vec::from_iter((20..50).map(|n| first.plus(n))), "it completes the batch");
    assert!(fetched.entries.iter().map(|entry| &entry.record).eq(&records(50)[20..]));

    let one_entry = Fetch { batch_records: 50, ..fetch(&grant, first.plus(47), 50) };
    let fetched = shard.shards.fetch(&one_entry).await.unwrap().unwrap();
    assert_eq!((fetched.entries.len(), fetched.truncated), (2, true), "a short answer is not the end");
    assert_eq!(ids(&shard.fetch(&grant, first.plus(49), 100).await.unwrap()), later);
}

async fn lag_is_exact_at_every_position_of_a_mixed_shard(shard: Shard) {
    let mut all = shard.fill(2).await;
    let mut shard = packed(shard).await;
    all.extend(fill_each(&shard, &[4, 1, 3]).await);
    all.push(shard.raw::<String>("XADD KEY * by hand").await.parse().unwrap());
    all.extend(fill_each(&shard, &[5, 1]).await);
    let view = shard.view().await;
    assert_eq!((view.length, view.entries_added, view.has_batches), (17, 17, true));

    let until = Instant::now() + Duration::from_secs(60);
    for (index, &id) in all.iter().enumerate() {
        let left = (all.len() - index - 1) as u64;
        shard.sync(|spec| spec.groups[0].reset = Some((spec.version, Reset::After(id)))).await;
        let group = shard.group().await;
        assert_eq!(
            (group.lag, group.next_unread),
            (Some(left), all.get(index + 1).copied()),
            "after {index}"
        );
        assert_eq!(shard.redis_lag().await, Some(left));
        for (upper, &through) in all.iter().enumerate().skip(index) {
            let counted = shard.shards.count_between(&shard.spec.shard.key, (id, through), until).await;
            assert_eq!(counted.unwrap(), ((upper - index) as u64, true), "{index} to {upper}");
        }
    }
}

async fn trimming_never_takes_a_batch_that_a_group_is_inside(shard: Shard) {
    let shard = packed(shard).await;
    let all = fill_each(&shard, &[10, 1, 10, 10]).await;
    let grant = shard.claim_epoch(30).await;
    assert_eq!(
        shard.commit(&grant, all[8], 9).await,
        Ok(Committed { entries_read: Some(9), missed: 0, outboxed: Vec::new() })
    );
    assert_eq!(shard.trim(0, 0).await, 0);

    shard.commit(&grant, all[25], 26).await.unwrap();
    assert_eq!(shard.trim(22, DAY_MS).await, 0, "at least `keep` records stay");
    assert_eq!(shard.trim(21, DAY_MS).await, 10);
    assert_eq!(shard.view().await.length, 21);
    assert_eq!(shard.trim(0, DAY_MS).await, 11);
    let view = shard.view().await;
    assert_eq!((view.length, view.first, view.groups[0].lag), (10, Some(all[21]), Some(5)));

    let claim = Claim { grant: grant.clone(), seen: Some(all[27]), forked: false, number: 1 };
    let claimed = shard.shards.claim(&claim).await.unwrap().unwrap();
    assert_eq!((claimed.position, claimed.seen_intact, claimed.missed), (all[25], true, 0));
    shard.commit(&grant, all[30], 31).await.unwrap();
    assert_eq!(shard.trim(100, 0).await, 10, "retention goes before `keep`");
    let view = shard.view().await;
    assert_eq!((view.length, view.has_batches), (0, false));
    shard.fill(3).await;
    assert_eq!(shard.group().await.lag, Some(3));
}

async fn the_length_stays_exact_behind_a_long_plain_stretch(shard: Shard) {
    let mut shard = packed(shard).await;
    let first = shard.fill(10).await;
    shard.sync(|spec| spec.format = StreamFormat::Plain).await;
    shard.fill(5000).await;
    let shard = packed(shard).await;
    shard.fill(20).await;
    shard.commit(&shard.claim_epoch(30).await, first[9], 10).await.unwrap();
    assert_eq!(shard.trim(0, 0).await, 10);
    assert_eq!(shard.view().await.length, 5020);
}

async fn records_that_another_program_trims_are_counted_as_missed(shard: Shard) {
    let shard = packed(shard).await;
    let all = fill_each(&shard, &[10, 10, 1, 10]).await;
    shard.commit(&shard.claim_epoch(30).await, all[3], 4).await.unwrap();
    shard.run("XTRIM KEY MAXLEN 2").await;
    assert_eq!(shard.view().await.length, 11);
    assert_eq!(shard.claim(&shard.grant(31)).await.unwrap().missed, 16);
}

async fn max_len_counts_records(shard: Shard) {
    let mut shard = packed(shard).await;
    shard.sync(|spec| spec.max_len = 20).await;
    let all = fill_each(&shard, &[10, 10]).await;
    assert_eq!(shard.append(1, 5).await, Appended::Refused(Refusal::Full));
    assert_eq!(shard.append(2, 1).await, Appended::Refused(Refusal::Full));
    shard.commit(&shard.claim_epoch(30).await, all[0], 1).await.unwrap();
    shard.fill(5).await;

    shard.sync(|spec| spec.overflow = Overflow::DropOldest).await;
    shard.fill(4).await;
    assert_eq!(shard.view().await.length, 29, "dropping the first batch would leave fewer than `max_len`");
    shard.fill(1).await;
    assert_eq!(shard.view().await.length, 20);
    assert_eq!(shard.claim(&shard.grant(31)).await.unwrap().missed, 9);
}

async fn a_guard_that_is_not_packed_stores_plain_entries_and_its_layout_stays(shard: Shard) {
    let early = Append { format: StreamFormat::Packed, ..shard.batch(1, 5) };
    let stored = shard.send(&early).await;
    assert_eq!(shard.raw::<(u8,)>("HMGET GUARD layout").await.0, 1, "a client raises nothing");
    let mut shard = packed(shard).await;
    assert_eq!(shard.send(&early).await, stored);

    let late = shard.batch(2, 5);
    shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Plain, GuardLayout::V1)).await;
    shard.send(&late).await;
    assert_eq!((shard.raw::<u64>("XLEN KEY").await, shard.view().await.has_batches), (10, false));
    shard.shards.with_failover_check(&shard.spec.shard.key, async { Ok(()) }).await.unwrap();
    assert_eq!(shard.raw::<u8>("HGET GUARD layout").await, 2);

    shard.sync(|spec| spec.shard.incarnation.0 += 1).await;
    assert_eq!(shard.raw::<u8>("HGET GUARD layout").await, 1, "a new stream of that name starts afresh");
}

async fn ids_rise_past_other_writers_and_cuts(shard: Shard) {
    let mut shard = packed(shard).await;
    let ahead = |seq| EntryId { ms: 9_000_000_000_000, seq };
    shard.fill(3).await;
    shard.run(&format!("XADD KEY {} by hand", ahead(0))).await;
    shard.run(&format!("XDEL KEY {}", ahead(0))).await;
    assert_eq!(shard.fill(3).await[0], ahead(1));
    shard.run(&format!("XADD KEY {} by hand", ahead(5))).await;
    assert_eq!(shard.fill(3).await[0], ahead(6));
    shard.run(&format!("XADD KEY {} by hand", ahead(9))).await;
    shard.run(&format!("XDEL KEY {}", ahead(9))).await;
    assert_eq!(shard.fill(3).await[0], ahead(10));
    shard.sync(|spec| (spec.generation.0, spec.cuts) = (2, vec![(Generation(1), ahead(50))])).await;
    assert_eq!(shard.fill(3).await[0], ahead(51));
    assert_eq!(shard.view().await.entries_added, 18);

    let huge = EntryId { ms: u64::MAX - 1, seq: 1 << 60 };
    shard.run(&format!("XADD KEY {huge} by hand")).await;
    assert_eq!(shard.fill(3).await[0], huge.plus(1));
}

async fn a_record_inside_a_batch_becomes_a_dead_letter(shard: Shard) {
    let shard = packed(shard).await;
    let (all, grant) = (shard.fill(5).await, shard.claim_epoch(30).await);
    let reason = DeadLetterReason { cause: LetterCause::Operator, attempts: 1, error: "bad".into() };
    let by_owner = StoreDeadLetter { grant, id: all[2], reason: reason.clone(), held: None };
    let by_operator = Skip { of: group_ref(&shard), id: all[0], reason, vacant_at: Some(GrantEpoch(30)) };
    let owners = shard.shards.store_dead_letter(&by_owner).await.unwrap();
    assert_eq!(shard.shards.store_dead_letter(&by_owner).await.unwrap(), Ok(DeadLetterOutcome::Settled));
    for (outcome, index) in [(owners, 2), (shard.shards.skip(&by_operator).await.unwrap(), 0)] {
        let Ok(DeadLetterOutcome::Stored(id)) = outcome else { panic!("{outcome:?}") };
        let letter = shard.shards.open_letter(&group_ref(&shard), id).await.unwrap().unwrap();
        assert_eq!((letter.origin, letter.record), (all[index], Some(records(5).remove(index))));
    }
    let claimed = shard.claim(&shard.grant(31)).await.unwrap();
    assert_eq!((claimed.position, claimed.acked), (all[0], vec![all[2]]));
}

async fn a_damaged_batch_is_kept_as_a_dead_letter_and_named(shard: Shard) {
    let shard = packed(shard).await;
    let (good, grant) = (shard.fill(3).await, shard.claim_epoch(30).await);
    let entries: Vec<(String, Vec<Vec<u8>>)> = shard.raw("XRANGE KEY - +").await;
    let (data, at) = (&entries[0].1[3], |seq| EntryId { ms: 9_000_000_000_000, seq });
    for (id, header, data) in [(at(2), "3 6 4", &data[..data.len() - 1]), (at(3), "three", data)] {
        let mut add = cmd("XADD");
        add.arg(shard.key()).arg(id.to_string()).arg(BATCH_FIELD).arg(header).arg("rsc:data").arg(data);
        shard.shards.redis().command(ConnectionKind::Control, shard.key(), &add).await.unwrap();
    }

    let fetched = shard.fetch(&grant, EntryId::ZERO, 100).await.unwrap();
    assert_eq!((ids(&fetched), fetched.truncated, fetched.damaged), (good.clone(), true, None));
    for (after, first, last) in [(good[2], at(0), at(2)), (at(0), at(1), at(2)), (at(2), at(3), at(3))] {
        let fetched = shard.fetch(&grant, after, 100).await.unwrap();
        assert_eq!((ids(&fetched), fetched.damaged), (vec![], Some(DamagedBatch { first, last })));
    }
    let (letters, _) = shard.shards.letters(&group_ref(&shard), EntryId::ZERO, 10).await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.origin)), [at(2), at(3)]);
    assert!(letters[0].reason.error.ends_with("its checksum is wrong"), "{letters:?}");
    let kept = shard.shards.open_letter(&group_ref(&shard), letters[0].id).await.unwrap().unwrap();
    assert_eq!(kept.record.unwrap().field("rsc:data").unwrap()[..], data[..data.len() - 1]);
}

async fn a_lost_guard_is_rebuilt_with_its_counts(shard: Shard) {
    let mut shard = packed(shard).await;
    fill_each(&shard, &[10, 10, 1]).await;
    shard.run("DEL GUARD").await;
    assert_eq!(shard.sync(|spec| spec.layout = GuardLayout::V1).await.length, 21, "also by a stale leader");
    assert_eq!(shard.raw::<u8>("HGET GUARD layout").await, 2);
    shard.fill(10).await;
    assert_eq!(shard.view().await.length, 31);

    shard.sync(|spec| spec.format = StreamFormat::Plain).await;
    shard.fill(5000).await;
    shard.run("DEL GUARD").await;
    let view = shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Packed, GuardLayout::V2)).await;
    assert_eq!((view.length, view.has_batches), (5031, true), "the last batch is out of reach");

    shard.run("DEL KEY").await;
    assert_eq!(shard.sync(|_| ()).await.length, 0);
    shard.fill(4).await;
    let view = shard.view().await;
    assert_eq!((view.length, view.entries_added), (4, 4));
}

async fn a_batch_left_pending_outlives_the_acknowledgement_of_its_last_record(shard: Shard) {
    let shard = packed(shard).await;
    let all = shard.fill(5).await;
    shard.read_pending(1).await;
    let grant = shard.claim_epoch(30).await;
    let release = Commit {
        grant,
        through: all[0],
        entries_read: None,
        release: Some(vec![all[4]]),
        progress: Default::default(),
        outputs: None,
    };
    shard.shards.commit(&release).await.unwrap().unwrap();
    assert_eq!(shard.trim(0, 0).await, 0);
    let next = shard.claim_epoch(31).await;
    assert_eq!(ids(&shard.orphans(&next, EntryId::ZERO, all[4]).await.unwrap()), all);
}

#[tokio::test]
async fn a_batch_that_redis_refuses_leaves_no_count_behind() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let shard = packed(Shard::at(&server.url()).await).await;
    shard.fill(3).await;
    shard.run("CONFIG SET maxmemory 1").await;
    assert_eq!(shard.append(1, 5).await, Appended::Refused(Refusal::OutOfMemory));
    shard.run("CONFIG SET maxmemory 0").await;
    for command in ["xadd", "xsetid"] {
        shard.run(&format!("ACL SETUSER default +@all -{command}")).await;
        let error = shard.shards.append(&shard.batch(2, 5)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Permission, "{error}");
        assert_eq!(error.to_string().contains("add +xsetid"), command == "xsetid", "{error}");
    }
    assert_eq!(shard.view().await.entries_added, 3);
}
