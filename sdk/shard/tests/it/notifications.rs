//! Which appends come with their notification, and who can read or forge those.

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::{Append, Appended, GuardLayout, Notification};
use rsc_protocol::{EncodedRecord, EntryId, Overflow, Record, StreamFormat};
use rsc_redis::{ConnectionKind, ErrorKind, cmd};
use rsc_shard::Notifications;

use crate::redis_world::TIMEOUT;
use crate::world::{Shard, connect};

on_both!(
    a_small_append_comes_with_its_notification_as_a_fetch_returns_it,
    a_small_relay_comes_with_its_notification,
    other_appends_come_without_records,
    a_secret_that_is_deleted_is_replaced_and_learned_again,
);

async fn next(notifications: &mut Notifications) -> Option<Notification> {
    tokio::time::timeout(TIMEOUT, notifications.next()).await.expect("a notification should arrive")
}

async fn listen(shard: &Shard) -> Notifications {
    let mut notifications = shard.shards.listen(&shard.spec.shard.key);
    assert_eq!(next(&mut notifications).await, None);
    notifications
}

/// Appends until the producer and the listener both know the guard's secret. Returns the last id.
async fn until_records_come(shard: &Shard, notifications: &mut Notifications) -> EntryId {
    rsc_testkit::eventually_some("a notification with records", async || {
        shard.fill(1).await;
        next(notifications).await.map(|it| it.entries[0].id)
    })
    .await
}

async fn a_small_append_comes_with_its_notification_as_a_fetch_returns_it(mut shard: Shard) {
    let grant = shard.claim_epoch(30).await;
    let mut sequence = 0;
    for format in [StreamFormat::Plain, StreamFormat::Packed] {
        shard.sync(|spec| (spec.format, spec.layout) = (format, GuardLayout::V2)).await;
        // Each format has its own subscription, which has seen nothing of the sync.
        let subscribers = async || shard.raw::<(String, u32)>("PUBSUB SHARDNUMSUB GUARD").await.1;
        rsc_testkit::eventually("the unsubscription", async || subscribers().await == 0).await;
        let mut notifications = listen(&shard).await;
        let mut previous = until_records_come(&shard, &mut notifications).await;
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

async fn a_small_relay_comes_with_its_notification(shard: Shard) {
    let (grant, mut notifications) = (shard.claim_epoch(30).await, listen(&shard).await);
    let previous = until_records_come(&shard, &mut notifications).await;
    shard.relay(1, 1, 2).await;
    let Notification { previous: before, entries, .. } = next(&mut notifications).await.unwrap();
    assert_eq!((before, entries), (previous, shard.fetch(&grant, previous, 9).await.unwrap().entries));
}

async fn other_appends_come_without_records(mut shard: Shard) {
    let mut notifications = listen(&shard).await;
    shard.append(1, 1).await;
    assert_eq!(next(&mut notifications).await, None, "the first has no id before it");
    until_records_come(&shard, &mut notifications).await;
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
    until_records_come(&ours, &mut notifications).await;
    let secret: String = ours.raw("HGET GUARD secret").await;
    theirs.run(&format!("HSET GUARD secret {secret}")).await;
    for (shard, is_taken) in [(&theirs, false), (&theirs, false), (&ours, true)] {
        shard.fill(1).await;
        assert_eq!(next(&mut notifications).await.is_some(), is_taken);
    }
}

async fn a_secret_that_is_deleted_is_replaced_and_learned_again(shard: Shard) {
    let mut notifications = listen(&shard).await;
    until_records_come(&shard, &mut notifications).await;
    let old: String = shard.raw("HGET GUARD secret").await;
    shard.run("HDEL GUARD secret").await;
    shard.fill(1).await;
    assert_eq!(next(&mut notifications).await, None);
    until_records_come(&shard, &mut notifications).await;
    assert_ne!(shard.raw::<String>("HGET GUARD secret").await, old);
}

#[tokio::test]
async fn a_user_with_the_channels_and_not_the_keys_can_neither_read_nor_forge_records() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    server.call::<()>(&["ACL", "SETUSER", "cache", "on", ">pw", "~cache:*", "&*", "+@all"]).await.unwrap();
    let outsider = connect(&format!("redis://cache:pw@{}", server.address()), TIMEOUT).await;
    let mut shard = Shard::at(&server.url()).await;
    let guard = shard.guard();
    let run = async |command| outsider.command(ConnectionKind::Control, &guard, &command).await;
    let denied = run(cmd("HGET").arg(&guard).arg("secret").take()).await.unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::Permission);

    for (sequence, format) in (1..).zip([StreamFormat::Plain, StreamFormat::Packed]) {
        shard.sync(|spec| (spec.format, spec.layout) = (format, GuardLayout::V2)).await;
        let subscribers = async || shard.raw::<(String, u32)>("PUBSUB SHARDNUMSUB GUARD").await.1;
        rsc_testkit::eventually("the unsubscription", async || subscribers().await == 0).await;
        let mut notifications = listen(&shard).await;
        let previous = until_records_come(&shard, &mut notifications).await.to_string();
        let mut overheard = outsider.listen(&guard);
        let mut overhear = async || tokio::time::timeout(TIMEOUT, overheard.next()).await.unwrap();
        assert_eq!(overhear().await, "", "it has subscribed");

        let records = vec![Record::new("card 4242").with_key("alice"); 2];
        shard.send(&Append { records: records.into(), ..shard.batch(sequence, 2) }).await;
        let (message, genuine) = (overhear().await, next(&mut notifications).await.unwrap());
        let find = |text: &str| message.windows(text.len()).position(|part| part == text.as_bytes());
        let secret: String = shard.raw("HGET GUARD secret").await;
        assert_eq!(["card 4242", "alice", &secret[8..16]].map(find), [None; 3]);

        let at = find(&format!(" {previous} ")).unwrap();
        let last = genuine.entries[1].id;
        let ids = format!(" {last} {} 2 ", last.plus(1));
        let batch = message[at + 1..].splitn(4, |&byte| byte == b' ').last().unwrap();
        let under_next_ids = [&message[..at], ids.as_bytes(), batch].concat();
        let own_batch =
            rsc_shard::pack(&vec![EncodedRecord::new(&Record::new("forged"), 0).unwrap(); 2]).unwrap();
        let with_own_records = [&message[..message.len() - batch.len()], &own_batch].concat();
        for (published, taken) in
            [(under_next_ids, None), (with_own_records, None), (message.to_vec(), Some(genuine))]
        {
            run(cmd("SPUBLISH").arg(&guard).arg(&published[..]).take()).await.unwrap();
            assert_eq!(next(&mut notifications).await, taken, "only a true copy is taken");
        }
    }
}
