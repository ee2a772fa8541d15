//! Several owners on one shard, each with a range of its keys.

use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::ErrorKind;

use crate::owner::{ALL, HIGH, LOW, Owner, keys_in, range, two_keys};
use crate::world::Shard;

on_both!(
    a_claim_fences_only_the_keys_that_it_takes,
    a_sync_fences_only_the_range_that_it_raises,
    lag_is_exact_and_trimming_waits_for_the_slowest_slice,
    a_merge_starts_at_the_lowest_position_and_knows_the_rest,
    attempts_follow_a_split_and_a_merge,
    a_commit_from_before_a_claim_is_denied_after_it,
    the_slices_dissolve_once_the_order_is_by_shard_again,
    slices_begin_before_the_entries_that_were_left_pending,
    a_released_sdk_that_claims_the_shard_ends_its_slices,
    an_operator_skips_a_record_in_its_own_slice,
    slices_start_again_in_a_stream_that_was_lost,
    an_unknown_lag_is_counted_for_slices_too,
    every_slice_meets_a_damaged_batch_and_one_letter_keeps_it,
    the_most_slices_share_a_shard,
);

/// Owners of both halves, and ten records that belong to each in turn.
async fn halves(shard: &Shard) -> (Owner, Owner, Vec<HeldRecord>) {
    let records = shard.store_keys(two_keys().iter().cycle().take(10)).await;
    (shard.own(LOW, 30).await.0, shard.own(HIGH, 31).await.0, records)
}

async fn slices(shard: &Shard) -> Vec<String> {
    shard.group().await.slices.iter().map(|slice| format!("{}@{}", slice.keys, slice.epoch)).collect()
}

async fn a_claim_fences_only_the_keys_that_it_takes(shard: Shard) {
    let (mut low, mut high, records) = halves(&shard).await;
    assert_eq!((low.check().await, high.check().await), (Ok(()), Ok(())));

    let (quarter, _) = shard.own("4000-7fff", 32).await;
    assert_eq!(slices(&shard).await, ["0000-3fff@30", "4000-7fff@32", "8000-ffff@31"]);
    assert_eq!(low.check().await, Err(Denied::Unclaimed));
    assert_eq!(low.commit(&records[3], 4, 2).await, Err(Denied::Unclaimed));
    assert_eq!(low.claim().await, Err(Denied::Fenced));
    assert_eq!((quarter.check().await, high.commit(&records[3], 4, 2).await), (Ok(()), Ok(())));

    shard.own(HIGH, 33).await;
    assert_eq!(high.check().await, Err(Denied::Fenced));
    assert_eq!(high.commit(&records[5], 6, 1).await, Err(Denied::Fenced));
    shard.denies(&shard.grant(32), Denied::Fenced).await;

    let part_by_shard = Grant { order: GroupOrder::Shard, ..shard.slice_grant(LOW, 40) };
    let claim = Claim { grant: part_by_shard, seen: None, forked: false, number: 1 };
    assert_eq!(shard.shards.claim(&claim).await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn a_sync_fences_only_the_range_that_it_raises(mut shard: Shard) {
    let (mut low, high, _) = halves(&shard).await;
    let raised = vec![(range(LOW), GrantEpoch(35)), (range(HIGH), GrantEpoch(31))];
    shard.sync(|spec| (spec.groups[0].epoch.0, spec.groups[0].slices) = (25, raised)).await;
    assert_eq!((low.check().await, high.check().await), (Err(Denied::Fenced), Ok(())));
    assert_eq!(low.claim().await, Err(Denied::Fenced));

    // A guard that was lost gets the same epochs back.
    shard.run("DEL GUARD").await;
    shard.sync(|_| ()).await;
    assert_eq!(slices(&shard).await, ["0000-7fff@35", "8000-ffff@31"]);
    assert_eq!((low.claim().await, high.check().await), (Err(Denied::Fenced), Err(Denied::Unclaimed)));
}

async fn lag_is_exact_and_trimming_waits_for_the_slowest_slice(shard: Shard) {
    let (mut low, mut high, records) = halves(&shard).await;
    high.commit(&records[9], 10, 5).await.unwrap();
    assert_eq!((shard.group().await.lag, shard.trim(0, 0).await), (Some(5), 0));

    low.commit(&records[3], 4, 2).await.unwrap();
    low.send_commit(&records[3], 4, None).await.unwrap();
    let group = shard.group().await;
    assert_eq!((group.lag, group.next_unread), (Some(3), Some(records[4].entry.id)));
    assert_eq!((shard.redis_lag().await, shard.trim(0, 0).await), (Some(6), 4));

    // A count that went wrong is set right once the positions meet.
    low.commit(&records[9], 10, 1000).await.unwrap();
    shard.fill(2).await;
    assert_eq!(shard.group().await.lag, Some(2));
}

async fn a_merge_starts_at_the_lowest_position_and_knows_the_rest(shard: Shard) {
    let (mut low, mut high, records) = halves(&shard).await;
    let id = |n: usize| records[n].entry.id;
    (low.progress.passed, high.progress.passed) = (1, 3);
    low.send_commit(&records[1], 2, Some(vec![id(4)])).await.unwrap();
    high.send_commit(&records[5], 6, Some(vec![id(9)])).await.unwrap();

    let (_, merged) = shard.own(ALL, 32).await;
    assert_eq!((merged.position, merged.entries_read), (id(1), Some(2)));
    assert_eq!((merged.ahead, merged.acked), (vec![(range(HIGH), id(5))], vec![id(4), id(9)]));
    assert_eq!(shard.group().await.lag, Some(6));

    let (mut part, split) = shard.own("4000-bfff", 33).await;
    assert_eq!((split.ahead, split.acked), (vec![(range("8000-bfff"), id(5))], vec![id(4), id(9)]));
    part.commit(&records[5], 6, 0).await.unwrap();
    assert_eq!(part.claim().await.unwrap().ahead, []);
    assert_eq!(shard.own("c000-ffff", 34).await.1.ahead, [(range("c000-ffff"), id(5))]);
}

async fn attempts_follow_a_split_and_a_merge(shard: Shard) {
    let (low, high, records) = halves(&shard).await;
    let update = async |grant: &Grant, sequence, counts, closing| {
        let attempts = Attempts { counts, suspects_through: None };
        let update = UpdateAttempts { grant: grant.clone(), sequence, attempts, handled: None, closing };
        shard.shards.update_attempts(&update).await.unwrap().unwrap()
    };
    let counts = vec![(records[1].entry.id, 3), (records[2].entry.id, 1)];
    update(&low.grant, 1, vec![counts[1]], true).await;
    update(&high.grant, 1, vec![counts[0]], false).await;

    let handed_over = update(&shard.own("4000-7fff", 32).await.0.grant, 0, vec![], false).await;
    assert_eq!(handed_over, Attempts { counts: vec![counts[1]], suspects_through: None });
    let merged = update(&shard.own(ALL, 33).await.0.grant, 0, vec![], false).await;
    assert_eq!(merged, Attempts { counts, suspects_through: Some(records[9].entry.id) });
}

async fn a_commit_from_before_a_claim_is_denied_after_it(shard: Shard) {
    let (mut low, _, records) = halves(&shard).await;
    let mut late = low.clone();
    low.claim().await.unwrap();
    assert_eq!(late.commit(&records[9], 10, 5).await, Err(Denied::Unclaimed));
    assert_eq!(low.claim().await.unwrap().position, EntryId::ZERO);
}

async fn the_slices_dissolve_once_the_order_is_by_shard_again(mut shard: Shard) {
    let (mut low, _, records) = halves(&shard).await;
    low.commit(&records[5], 6, 3).await.unwrap();
    shard.sync(|spec| spec.groups[0].epoch.0 = 40).await;
    assert_eq!(slices(&shard).await, ["0000-ffff@40"], "a part is ahead");

    let grant = shard.grant(41);
    assert_eq!(shard.claim(&grant).await.unwrap().ahead, [(range(LOW), records[5].entry.id)]);
    shard.commit(&grant, records[4].entry.id, 5).await.unwrap();
    assert_eq!(slices(&shard).await, ["0000-ffff@41"]);
    shard.commit(&grant, records[5].entry.id, 6).await.unwrap();
    let fields: Vec<String> = shard.raw("HKEYS GUARD").await;
    assert!(!fields.iter().any(|field| field.starts_with("slice")), "{fields:?}");
    shard.commit(&grant, records[6].entry.id, 7).await.unwrap();
    assert_eq!((shard.group().await.lag, shard.fetch(&grant, EntryId::ZERO, 1).await.err()), (Some(3), None));
}

async fn slices_begin_before_the_entries_that_were_left_pending(shard: Shard) {
    for id in ["9-0", "10-0", "10-100", "11-0"] {
        shard.run(&format!("XADD KEY {id} payload x")).await;
    }
    let ids = Vec::from_iter(["9-18446744073709551615", "10-99"].map(|id| id.parse::<EntryId>().unwrap()));
    shard.read_pending(4).await;
    shard.run("XACK KEY billing 9-0").await;
    let (_, claimed) = shard.own(ALL, 30).await;
    assert_eq!((claimed.position, claimed.entries_read, claimed.orphans), (ids[0], Some(1), false));

    shard.claim_epoch(31).await;
    shard.read_pending(4).await;
    shard.run("XACK KEY billing 10-0").await;
    let (mut owner, claimed) = shard.own(ALL, 32).await;
    assert_eq!((claimed.position, shard.group().await.lag), (ids[1], Some(2)));
    owner.commit(&shard.store_keys(["k"]).await[0], 5, 3).await.unwrap();
    assert_eq!((shard.group().await.pending, shard.trim(0, 0).await), (0, 5));
}

async fn a_released_sdk_that_claims_the_shard_ends_its_slices(shard: Shard) {
    let (mut low, mut high, records) = halves(&shard).await;
    high.commit(&records[9], 10, 5).await.unwrap();
    let stored: String = shard.raw("HGET GUARD group:billing").await;
    assert_eq!(stored, "11 31 0 0 0-0 0", "it reads only this, so its lower epochs are fenced");

    // What its claim and commit write.
    let text = format!("11 40 1 0 {} 2", records[1].entry.id);
    let write = rsc_redis::cmd("HSET").arg(shard.guard()).arg("group:billing").arg(text).take();
    shard.shards.redis().command(rsc_redis::ConnectionKind::Control, shard.key(), &write).await.unwrap();
    shard.run(&format!("XGROUP SETID KEY billing {} ENTRIESREAD 2", records[1].entry.id)).await;
    assert_eq!(
        (high.check().await, low.commit(&records[5], 6, 3).await),
        (Err(Denied::Fenced), Err(Denied::Fenced))
    );
    assert_eq!((slices(&shard).await.len(), shard.group().await.lag), (0, Some(8)));
    assert_eq!(shard.own(HIGH, 41).await.1.position, records[1].entry.id);
    assert_eq!(slices(&shard).await, ["0000-7fff@40", "8000-ffff@41"]);
}

async fn an_operator_skips_a_record_in_its_own_slice(mut shard: Shard) {
    shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Packed, GuardLayout::V2)).await;
    let (mut low, mut high, records) = halves(&shard).await;
    let alone = shard.store_keys(keys_in(LOW).take(1)).await.remove(0);
    let id = |n: usize| records[n].entry.id;
    high.commit(&records[5], 6, 3).await.unwrap();
    assert_eq!(shard.skip(id(3), None).await, DeadLetterOutcome::Settled);
    for id in [id(2), alone.entry.id] {
        assert!(matches!(shard.skip(id, None).await, DeadLetterOutcome::Stored(_)));
    }
    assert_eq!((low.check().await, high.check().await), (Err(Denied::Unclaimed), Ok(())));
    assert_eq!(low.claim().await.unwrap().acked, [id(2), alone.entry.id]);

    // With no owner, every slice goes past what is settled.
    assert!(matches!(shard.skip(id(0), Some(31)).await, DeadLetterOutcome::Stored(_)));
    assert_eq!(shard.skip(id(1), Some(31)).await, DeadLetterOutcome::Settled);
    assert_eq!(shard.group().await.next_unread, Some(id(3)));
    assert_eq!(shard.given_up().await, [&records[2], &alone, &records[0]].map(|it| Entry::clone(&it.entry)));
}

async fn slices_start_again_in_a_stream_that_was_lost(mut shard: Shard) {
    let (mut low, _, records) = halves(&shard).await;
    low.commit(&records[9], 10, 5).await.unwrap();
    shard.run("DEL KEY").await;
    shard.sync(|_| ()).await;
    assert_eq!(low.check().await, Err(Denied::Unclaimed));
    assert_eq!(low.claim().await.unwrap().position, EntryId::ZERO);
    shard.fill(3).await;
    assert_eq!(shard.group().await.lag, Some(3));
}

async fn an_unknown_lag_is_counted_for_slices_too(mut shard: Shard) {
    let ids = shard.fill(10_000).await;
    shard.sync(|spec| spec.groups[0].reset = Some((spec.version, Reset::After(ids[4999])))).await;
    let (mut low, claimed) = shard.own(LOW, 30).await;
    assert_eq!((claimed.entries_read, shard.group().await.lag), (None, None));
    let until = tokio::time::Instant::now() + crate::owner::DAY;
    shard.shards.inspect_counting(&Inspect::whole(shard.spec.shard.clone()), until).await.unwrap();
    assert_eq!((shard.group().await.lag, low.check().await), (Some(5000), Err(Denied::Unclaimed)));
    assert_eq!(low.claim().await.unwrap().entries_read, Some(5000));
}

async fn every_slice_meets_a_damaged_batch_and_one_letter_keeps_it(shard: Shard) {
    shard.run("XADD KEY 5-2 rsc:batch damaged rsc:data x").await;
    for owner in [shard.own(LOW, 30).await.0, shard.own(HIGH, 31).await.0] {
        assert!(shard.fetch(&owner.grant, EntryId::ZERO, 10).await.unwrap().damaged.is_some());
    }
    assert_eq!(shard.group().await.dead_letters, 1);
}

async fn the_most_slices_share_a_shard(shard: Shard) {
    let records = shard.store_keys(keys_in(ALL).take(1000)).await;
    let width = 65_536 / limits::SLICES;
    let mut left = 1000;
    for n in 0..limits::SLICES {
        let (mut owner, _) = shard.own(&format!("{:04x}-{:04x}", n * width, (n + 1) * width - 1), 30).await;
        let keys = records.iter().map(|it| KeyHash::of(it.entry.record.key.as_deref()));
        let own = keys.filter(|&key| owner.grant.slice.keys.contains(key)).count() as u64;
        owner.commit(&records[999], 1000, own).await.unwrap();
        left -= own;
        assert_eq!(shard.group().await.lag, Some(left));
    }
    assert_eq!((slices(&shard).await.len(), shard.trim(0, 0).await), (limits::SLICES, 1000));
}
