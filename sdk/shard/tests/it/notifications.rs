//! Which appends come with their notification.

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::{Append, Appended, GuardLayout, Notification};
use rsc_protocol::{EntryId, Overflow, Record, StreamFormat};
use rsc_shard::Notifications;

use crate::redis_world::TIMEOUT;
use crate::world::Shard;

on_both!(
    a_small_append_comes_with_its_notification_as_a_fetch_returns_it,
    other_appends_come_without_records
);

async fn next(notifications: &mut Notifications) -> Option<Notification> {
    tokio::time::timeout(TIMEOUT, notifications.next()).await.expect("a notification should arrive")
}

async fn listen(shard: &Shard) -> Notifications {
    let mut notifications = shard.shards.listen(&shard.spec.shard.key);
    assert_eq!(next(&mut notifications).await, None);
    notifications
}

async fn a_small_append_comes_with_its_notification_as_a_fetch_returns_it(mut shard: Shard) {
    let grant = shard.claim_epoch(30).await;
    let Appended::Stored { first: mut previous } = shard.append(1, 1).await else { panic!("not stored") };
    let mut sequence = 1;
    for format in [StreamFormat::Plain, StreamFormat::Packed] {
        shard.sync(|spec| (spec.format, spec.layout) = (format, GuardLayout::V2)).await;
        // Each format has its own subscription, which has seen nothing of the sync.
        let subscribers = async || shard.raw::<(String, u32)>("PUBSUB SHARDNUMSUB GUARD").await.1;
        rsc_testkit::eventually("the unsubscription", async || subscribers().await == 0).await;
        let mut notifications = listen(&shard).await;
        for count in [1, 2, NOTIFIED_RECORDS, 1] {
            sequence += 1;
            shard.append(sequence, count).await;
            let entries = shard.fetch(&grant, previous, 100).await.unwrap().entries;
            let (incarnation, generation, last) =
                (grant.shard.incarnation, grant.generation, entries[count - 1].id);
            assert_eq!(
                next(&mut notifications).await,
                Some(Notification { incarnation, generation, previous, entries })
            );
            previous = last;
        }
    }
}

async fn other_appends_come_without_records(mut shard: Shard) {
    let mut notifications = listen(&shard).await;
    shard.append(1, 1).await;
    assert_eq!(next(&mut notifications).await, None, "the first has no id before it");
    shard.append(2, NOTIFIED_RECORDS + 1).await;
    assert_eq!(next(&mut notifications).await, None, "too many records");
    shard.send(&Append { records: [Record::new(vec![0; NOTIFIED_BYTES])].into(), ..shard.batch(3, 1) }).await;
    assert_eq!(next(&mut notifications).await, None, "too many bytes");

    let _: String = shard.raw("XADD KEY * payload by-hand").await;
    let Appended::Stored { first } = shard.append(4, 1).await else { panic!("not stored") };
    assert_eq!(next(&mut notifications).await, None, "another program's entry came between");
    shard.append(5, 1).await;
    let previous: Option<EntryId> = next(&mut notifications).await.map(|it| it.previous);
    assert_eq!(previous, Some(first));

    shard.sync(|spec| spec.overflow = Overflow::DropOldest).await;
    shard.append(6, 1).await;
    shard.sync(|spec| spec.overflow = Overflow::PushBack).await;
    let Appended::Stored { first } = shard.append(7, 1).await else { panic!("not stored") };
    loop {
        if let Some(notification) = next(&mut notifications).await {
            break assert_eq!(notification.entries[0].id, first, "drop-oldest sends no records");
        }
    }
}

#[tokio::test]
async fn records_of_a_shard_of_the_same_name_in_another_database_are_not_taken() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let ours = Shard::at(&format!("{}/1", server.url())).await;
    let mut theirs = Shard::at(&format!("{}/2", server.url())).await;
    theirs.spec.shard.key = ours.spec.shard.key.clone();
    theirs.sync(|spec| spec.cluster = "theirs".into()).await;
    let mut notifications = listen(&ours).await;
    for (shard, is_taken) in [(&theirs, false), (&ours, true)] {
        shard.append(1, 1).await;
        next(&mut notifications).await;
        shard.append(2, 1).await;
        assert_eq!(next(&mut notifications).await.is_some(), is_taken);
    }
}
