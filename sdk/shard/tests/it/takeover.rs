//! Taking a shard from members that read with `XREADGROUP`, and handing it to them.

use redis::Value;
use rsc_protocol::EntryId;

use crate::world::{Shard, ids};

on_both!(
    pending_entries_come_first_and_their_consumer_goes_last,
    pending_entries_that_no_longer_exist_are_acknowledged,
    a_long_pending_list_is_committed_in_steps,
    a_deposed_reader_does_not_move_the_owners_position,
    a_rewind_hands_pending_entries_to_the_next_xreadgroup,
    what_a_deposed_reader_drops_shows_under_its_name_until_a_rewind,
);

async fn consumers(shard: &Shard) -> usize {
    shard.raw::<Vec<Value>>("XINFO CONSUMERS KEY billing").await.len()
}

async fn pending_entries_come_first_and_their_consumer_goes_last(shard: Shard) {
    let stored = shard.fill(10).await;
    shard.read_pending(5).await;
    shard.run(&format!("XACK KEY billing {} {}", stored[0], stored[2])).await;
    let view = shard.group().await;
    assert_eq!((view.pending, view.next_unread, view.lag), (3, Some(stored[1]), Some(8)));

    let grant = shard.grant(30);
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!((claimed.position, claimed.orphans, claimed.entries_read), (stored[4], true, Some(5)));
    let orphans = shard.orphans(&grant, EntryId::ZERO, claimed.position).await.unwrap();
    assert_eq!(
        (ids(&orphans), orphans.connection),
        (vec![stored[1], stored[3], stored[4]], claimed.connection)
    );
    assert!(shard.orphans(&grant, stored[4], stored[4]).await.unwrap().entries.is_empty());

    shard.commit(&grant, stored[3], 5).await.unwrap();
    assert_eq!((shard.group().await.pending, consumers(&shard).await), (1, 1));
    shard.commit(&grant, stored[4], 5).await.unwrap();
    assert_eq!((shard.group().await.lag, consumers(&shard).await), (Some(5), 0));
}

async fn pending_entries_that_no_longer_exist_are_acknowledged(shard: Shard) {
    let stored = shard.fill(12_000).await;
    shard.read_pending(12_000).await;
    shard.run("XTRIM KEY MAXLEN 3").await;
    shard.run(&format!("XDEL KEY {}", stored[11_998])).await;
    let view = shard.group().await;
    assert_eq!((view.next_unread, view.lag), (Some(stored[11_997]), Some(2)));

    let grant = shard.grant(30);
    assert!(shard.claim(&grant).await.unwrap().missed > 0);
    let orphans = shard.orphans(&grant, EntryId::ZERO, stored[11_999]).await.unwrap();
    assert_eq!(ids(&orphans), [stored[11_997], stored[11_999]]);
    assert_eq!(shard.group().await.pending, 2);
}

async fn a_long_pending_list_is_committed_in_steps(shard: Shard) {
    let stored = shard.fill(12_000).await;
    shard.read_pending(12_000).await;
    shard.commit(&shard.claim_epoch(30).await, stored[11_998], 12_000).await.unwrap();
    assert_eq!(shard.group().await.pending, 1);
}

async fn a_deposed_reader_does_not_move_the_owners_position(shard: Shard) {
    let (stored, grant) = (shard.fill(10).await, shard.claim_epoch(30).await);
    shard.read_pending(8).await;
    shard.commit(&grant, stored[2], 3).await.unwrap();
    let view = shard.group().await;
    assert_eq!((view.position, view.pending, view.lag), (stored[2], 5, Some(7)));
    shard.read_pending(8).await;
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!((claimed.position, claimed.orphans), (stored[2], false));
}

async fn a_rewind_hands_pending_entries_to_the_next_xreadgroup(mut shard: Shard) {
    let stored = shard.fill(10).await;
    shard.read_pending(6).await;
    shard.run(&format!("XACK KEY billing {} {}", stored[0], stored[1])).await;
    shard.run(&format!("XDEL KEY {}", stored[2])).await;
    let view = shard.sync(|spec| (spec.groups[0].epoch.0, spec.groups[0].rewind) = (30, true)).await;
    let view = &view.groups[0];
    assert_eq!(
        (view.position, view.pending, view.next_unread, view.lag),
        (stored[1], 3, Some(stored[3]), Some(7))
    );

    // The same sync again must not take back what the new owner has read since.
    shard.read_pending(2).await;
    assert_eq!(shard.sync(|_| ()).await.groups[0].position, stored[4]);
}

async fn what_a_deposed_reader_drops_shows_under_its_name_until_a_rewind(mut shard: Shard) {
    let stored = shard.fill(6).await;
    shard.sync(|spec| (spec.groups[0].epoch.0, spec.groups[0].rewind) = (30, true)).await;
    shard.read_pending(2).await;
    shard.run("XREADGROUP GROUP billing owner COUNT 2 STREAMS KEY >").await;
    assert_eq!(shard.group().await.holders, [("old".into(), stored[0]), ("owner".into(), stored[2])]);

    let view = shard.sync(|spec| spec.groups[0].epoch.0 = 31).await;
    assert_eq!((view.groups[0].pending, view.groups[0].holders.len()), (4, 0));
    shard.run("XREADGROUP GROUP billing owner COUNT 1 STREAMS KEY >").await;
    assert_eq!(shard.group().await.holders, [("owner".into(), stored[0])]);
}
