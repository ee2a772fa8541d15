//! Claims, fetches and commits.

use rsc_protocol::limits::FETCH_BYTES;
use rsc_protocol::shard::{Claim, Commit, Committed, Denied, Gate, Reset};
use rsc_protocol::{EntryId, Generation, Record, Version};
use rsc_redis::{ConnectionKind, cmd};

use crate::world::{Shard, group, ids};

on_both!(
    the_next_owner_starts_at_the_last_commit,
    a_deposed_owner_can_neither_read_nor_commit,
    a_late_commit_does_not_move_the_position_back,
    a_deleted_group_is_gone_and_an_unsynced_one_is_not,
    ids_acknowledged_ahead_reach_later_owners,
    a_position_that_redis_rolled_back_is_refused,
    entries_trimmed_by_hand_are_reported_once,
    entries_deleted_by_hand_leave_the_lag_right_or_unknown,
    a_wrong_count_never_shows_as_no_lag,
    a_fetch_carries_the_cut_of_its_generation,
    a_fetch_is_bounded_by_bytes_and_says_when_it_was_cut_short,
    a_foreign_entry_is_a_record,
    a_reset_is_made_once,
    a_late_reset_skips_nothing_in_a_repaired_shard,
);

async fn the_next_owner_starts_at_the_last_commit(shard: Shard) {
    let (stored, grant) = (shard.fill(10).await, shard.grant(30));
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!((claimed.position, claimed.entries_read, claimed.orphans), (EntryId::ZERO, Some(0), false));
    let fetched = shard.fetch(&grant, stored[1], 4).await.unwrap();
    assert_eq!(
        (ids(&fetched), fetched.connection, fetched.cut),
        (stored[2..6].to_vec(), claimed.connection, None)
    );
    assert_eq!(
        shard.commit(&grant, stored[3], 4).await,
        Ok(Committed { entries_read: Some(4), missed: 0, outboxed: Vec::new() })
    );

    let view = shard.group().await;
    assert_eq!((view.position, view.next_unread, view.lag), (stored[3], Some(stored[4]), Some(6)));
    assert_eq!(shard.redis_lag().await, Some(6));
    let claimed = shard.claim(&shard.grant(31)).await.unwrap();
    assert_eq!((claimed.position, claimed.entries_read, claimed.missed), (stored[3], Some(4), 0));
}

async fn a_deposed_owner_can_neither_read_nor_commit(mut shard: Shard) {
    let stored = shard.fill(2).await;
    shard.denies(&shard.grant(30), Denied::Unclaimed).await;
    let (first, second) = (shard.claim_epoch(30).await, shard.claim_epoch(31).await);
    shard.denies(&first, Denied::Fenced).await;
    assert_eq!(shard.commit(&first, stored[1], 2).await, Err(Denied::Fenced));

    // A sync at the same epoch leaves the owner alone, and a higher one fences it.
    shard.sync(|spec| spec.groups[0].epoch.0 = 31).await;
    assert!(shard.fetch(&second, EntryId::ZERO, 0).await.unwrap().entries.is_empty());
    shard.sync(|spec| spec.groups[0].epoch.0 = 32).await;
    shard.denies(&second, Denied::Fenced).await;
    shard.denies(&shard.grant(32), Denied::Unclaimed).await;
    assert_eq!(shard.sync(|spec| spec.groups[0].epoch.0 = 5).await.groups[0].epoch.0, 32);
    assert_eq!(shard.group().await.position, EntryId::ZERO);
}

async fn a_late_commit_does_not_move_the_position_back(shard: Shard) {
    let (stored, grant) = (shard.fill(20).await, shard.claim_epoch(30).await);
    shard.commit(&grant, stored[10], 11).await.unwrap();
    assert_eq!(
        shard.commit(&grant, stored[9], 10).await,
        Ok(Committed { entries_read: Some(11), missed: 0, outboxed: Vec::new() })
    );
    assert_eq!(shard.group().await.position, stored[10]);
}

async fn a_deleted_group_is_gone_and_an_unsynced_one_is_not(mut shard: Shard) {
    let old = shard.claim_epoch(15).await;
    shard.sync(|spec| spec.groups.clear()).await;
    shard.denies(&old, Denied::Gone).await;

    shard.spec.groups.push(group("billing", 22));
    let new = shard.grant(30);
    shard.denies(&new, Denied::NoGuard).await;
    shard.sync(|_| ()).await;
    shard.denies(&old, Denied::Gone).await;
    shard.claim(&new).await.unwrap();
    let mut newer = new.clone();
    newer.group_incarnation.0 += 1;
    shard.denies(&newer, Denied::NoGuard).await;

    for lost in ["KEY", "GUARD"] {
        shard.run(&format!("DEL {lost}")).await;
        shard.denies(&new, Denied::NoGuard).await;
    }
}

async fn ids_acknowledged_ahead_reach_later_owners(shard: Shard) {
    let stored = shard.fill(20_000).await;
    let release = async |epoch, through: usize, ahead: &[EntryId]| {
        let (grant, release) = (shard.claim_epoch(epoch).await, Some(ahead.to_vec()));
        let commit = Commit {
            grant,
            through: stored[through],
            entries_read: None,
            release,
            progress: Default::default(),
            outputs: None,
        };
        shard.shards.commit(&commit).await.unwrap().unwrap();
    };
    release(30, 0, &stored[9..]).await;
    assert_eq!(shard.claim(&shard.grant(31)).await.unwrap().acked, stored[9..]);
    // That owner died. The next passes some of the ids, and lists none of the others again.
    release(32, 10, &[]).await;
    assert_eq!(shard.claim(&shard.grant(33)).await.unwrap().acked, stored[11..]);
}

async fn a_position_that_redis_rolled_back_is_refused(shard: Shard) {
    let (kept, grant) = (shard.fill(2).await, shard.claim_epoch(30).await);
    let lost = kept[1].plus(1);
    assert_eq!(shard.commit(&grant, lost, 3).await, Err(Denied::Unclaimed));
    shard.run(&format!("XADD KEY {}-0 payload new", lost.ms + 1)).await;
    assert_eq!(shard.commit(&grant, lost, 3).await, Err(Denied::Unclaimed));

    for (seen, intact) in [(lost, false), (kept[1], true), (EntryId::ZERO, true)] {
        let claimed = shard
            .shards
            .claim(&Claim { grant: grant.clone(), seen: Some(seen), forked: false, number: 1 })
            .await;
        let claimed = claimed.unwrap().unwrap();
        assert_eq!((claimed.seen_intact, claimed.position), (intact, EntryId::ZERO));
    }
}

async fn entries_trimmed_by_hand_are_reported_once(shard: Shard) {
    let (stored, grant) = (shard.fill(1000).await, shard.claim_epoch(30).await);
    shard.run("XTRIM KEY MAXLEN 900").await;
    assert_eq!(shard.group().await.lag, Some(900));
    // The reader had ten in hand, and then goes on with ten that are left.
    assert_eq!(
        shard.commit(&grant, stored[9], 10).await,
        Ok(Committed { entries_read: Some(10), missed: 0, outboxed: Vec::new() })
    );
    let corrected = Ok(Committed { entries_read: Some(110), missed: 90, outboxed: Vec::new() });
    assert_eq!(shard.commit(&grant, stored[109], 20).await, corrected);
    assert_eq!(shard.commit(&grant, stored[109], 20).await, corrected, "the reply was lost");
    assert_eq!((shard.group().await.lag, shard.redis_lag().await), (Some(890), Some(890)));
    assert_eq!(shard.commit(&grant, stored[999], 1000).await.unwrap().missed, 0);
}

async fn entries_deleted_by_hand_leave_the_lag_right_or_unknown(shard: Shard) {
    let (stored, grant) = (shard.fill(1000).await, shard.claim_epoch(30).await);
    shard.commit(&grant, stored[499], 500).await.unwrap();
    shard.run(&format!("XDEL KEY {} {}", stored[500], stored[600])).await;
    let view = shard.group().await;
    assert_eq!((view.lag, view.next_unread), (None, Some(stored[501])));
    let committed = shard.commit(&grant, stored[899], 898).await;
    assert_eq!(committed, Ok(Committed { entries_read: Some(900), missed: 2, outboxed: Vec::new() }));
    assert_eq!(shard.group().await.lag, Some(100));
}

async fn a_wrong_count_never_shows_as_no_lag(shard: Shard) {
    let (stored, grant) = (shard.fill(1000).await, shard.claim_epoch(30).await);
    assert_eq!(shard.commit(&grant, stored[499], 1000).await.unwrap().entries_read, None);
    assert_eq!((shard.group().await.lag, shard.redis_lag().await), (None, None));
    let commit = Commit {
        grant,
        through: stored[999],
        entries_read: None,
        release: None,
        progress: Default::default(),
        outputs: None,
    };
    let committed = shard.shards.commit(&commit).await.unwrap();
    assert_eq!(committed, Ok(Committed { entries_read: Some(1000), missed: 0, outboxed: Vec::new() }));
    assert_eq!(shard.group().await.lag, Some(0));
}

async fn a_fetch_carries_the_cut_of_its_generation(mut shard: Shard) {
    let (stored, grant) = (shard.fill(2).await, shard.claim_epoch(30).await);
    let cut = async |shard: &Shard| {
        let plain = shard.fetch(&grant, stored[1], 1).await.unwrap();
        let orphans = shard.orphans(&grant, EntryId::ZERO, stored[1]).await.unwrap();
        assert_eq!(rsc_protocol::shard::Fetched { size_hint: None, ..plain.clone() }, orphans);
        (plain.generation.0, plain.cut)
    };
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    assert_eq!(cut(&shard).await, (1, Some(stored[1])));
    shard.sync(|spec| spec.gate = Gate::Open).await;
    assert_eq!(cut(&shard).await, (1, None));
    shard.sync(|spec| (spec.generation.0, spec.cuts) = (2, vec![(Generation(1), stored[0])])).await;
    assert_eq!(cut(&shard).await, (2, Some(stored[0])));
    shard.sync(|spec| spec.cuts.clear()).await;
    assert_eq!(cut(&shard).await, (2, Some(EntryId::ZERO)));
}

async fn a_fetch_is_bounded_by_bytes_and_says_when_it_was_cut_short(shard: Shard) {
    let (mut stored, grant) = (shard.fill(2).await, shard.claim_epoch(30).await);
    // Another program's entries may be larger than any limit of ours.
    for size in [FETCH_BYTES / 2, FETCH_BYTES / 2, 1, FETCH_BYTES + 1, 1] {
        let (key, mut add) = (shard.spec.shard.key.as_str(), cmd("XADD"));
        add.arg(key).arg("*").arg("payload").arg(vec![b'*'; size]);
        let id: String =
            shard.shards.redis().command(ConnectionKind::Write, key, &add).await.unwrap().decode().unwrap();
        stored.push(id.parse().unwrap());
    }
    let pages = [(0..4, true), (4..6, true), (5..6, true), (6..7, false)];
    let after = |index: usize| index.checked_sub(1).map_or(EntryId::ZERO, |index| stored[index]);
    for (page, truncated) in pages.clone() {
        let fetched = shard.fetch(&grant, after(page.start), 100).await.unwrap();
        assert_eq!((ids(&fetched), fetched.truncated), (stored[page].to_vec(), truncated));
    }
    shard.run("XREADGROUP GROUP billing old STREAMS KEY >").await;
    for (page, _) in pages {
        assert_eq!(ids(&shard.orphans(&grant, after(page.start), stored[6]).await.unwrap()), stored[page]);
    }
}

async fn a_foreign_entry_is_a_record(shard: Shard) {
    shard.run("XADD KEY 1-1 colour red").await;
    shard.run("XADD KEY 1-2 a b rsc:key first rsc:key second").await;
    shard.run("XADD KEY 18446744073709551614-18446744073709551615 rsc:key alone").await;
    let grant = shard.claim_epoch(30).await;
    let entries = shard.fetch(&grant, EntryId::ZERO, 10).await.unwrap().entries;
    let expected = [
        Record::default().with_field("colour", "red"),
        Record::default().with_key("first").with_field("a", "b").with_field("rsc:key", "second"),
        Record::default().with_key("alone"),
    ];
    assert!(entries.iter().map(|entry| &entry.record).eq(&expected), "{entries:?}");
    shard.commit(&grant, entries[2].id, 3).await.unwrap();
    assert_eq!(shard.group().await.position, entries[2].id);
}

async fn a_reset_is_made_once(mut shard: Shard) {
    let (stored, grant) = (shard.fill(600).await, shard.claim_epoch(30).await);
    shard.read_pending(5).await;
    let release = Some(vec![stored[400]]);
    let commit = Commit {
        grant: grant.clone(),
        through: stored[0],
        entries_read: Some(1),
        release,
        progress: Default::default(),
        outputs: None,
    };
    shard.shards.commit(&commit).await.unwrap().unwrap();

    let view = shard.sync(|spec| spec.groups[0].reset = Some((Version(21), Reset::After(stored[299])))).await;
    assert_eq!(
        (view.groups[0].position, view.groups[0].pending, view.groups[0].lag),
        (stored[299], 0, Some(300))
    );
    shard.denies(&grant, Denied::Unclaimed).await;
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!((claimed.position, claimed.acked, claimed.missed), (stored[299], vec![], 0));
    shard.commit(&grant, stored[300], 301).await.unwrap();
    assert_eq!(shard.sync(|_| ()).await.groups[0].position, stored[300]);

    let beyond = EntryId { ms: u64::MAX, seq: 0 };
    for (version, reset, position, lag) in [
        (23, Reset::Latest, stored[599], 0),
        (24, Reset::After(EntryId::ZERO), EntryId::ZERO, 600),
        (25, Reset::After(beyond), stored[599], 0),
    ] {
        let view = shard.sync(|spec| spec.groups[0].reset = Some((Version(version), reset))).await;
        assert_eq!((view.groups[0].position, view.groups[0].lag), (position, Some(lag)));
    }
}

async fn a_late_reset_skips_nothing_in_a_repaired_shard(mut shard: Shard) {
    shard.sync(|spec| spec.groups[0].reset = Some((Version(21), Reset::Latest))).await;
    let late = shard.clone();
    shard.run("DEL KEY GUARD").await;
    shard.spec.groups[0].reset = None;
    shard.try_sync().await;
    shard.fill(3).await;
    late.try_sync().await;
    assert_eq!(shard.group().await.lag, Some(3));
}
