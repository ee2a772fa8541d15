//! Every answer to an append.

use bytes::Bytes;
use rsc_protocol::shard::{Append, Appended, CheckWrite, Checked, Denied, Evidence, Gate, Refusal, Verify};
use rsc_protocol::{EntryId, Generation, Incarnation, Overflow, ProducerId, Record, limits};
use rsc_redis::ErrorKind;

use crate::world::{Shard, group, ids, notified};

on_both!(
    a_repeat_gets_the_first_answer_even_after_a_seal,
    a_late_copy_and_a_gap_write_nothing,
    late_copies_cannot_close_a_gap,
    a_late_copy_of_a_lost_batch_does_not_hide_the_loss,
    a_report_is_noticed_although_redis_has_lost_an_earlier_one,
    a_refusal_stands_when_the_seal_is_given_up,
    a_void_learns_of_the_batch_or_shuts_it_out,
    the_next_generation_opens_a_sealed_shard,
    a_guard_that_is_behind_is_not_open,
    a_missing_guard_or_stream_is_not_created,
    a_full_shard_pushes_back_until_the_slowest_group_reads,
    drop_oldest_tells_the_group_what_it_missed,
    every_byte_and_the_largest_record_come_back,
    runs_of_records_with_different_fields_keep_their_order,
    an_invalid_record_stops_the_whole_batch,
    counters_are_exact_up_to_2_to_the_53,
    appends_seals_and_fences_notify_watchers,
);

async fn a_repeat_gets_the_first_answer_even_after_a_seal(mut shard: Shard) {
    let stored = shard.append(1, 3).await;
    assert!(matches!(stored, Appended::Stored { .. }));
    assert_eq!(shard.append(1, 3).await, stored);
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    assert_eq!(shard.append(1, 3).await, stored);
    assert_eq!(shard.view().await.length, 3);
}

async fn a_late_copy_and_a_gap_write_nothing(shard: Shard) {
    shard.append(1, 1).await;
    shard.append(2, 1).await;
    assert_eq!(shard.append(1, 1).await, Appended::Late);
    assert_eq!(shard.append(4, 1).await, Appended::Gap);
    assert_eq!(shard.view().await.length, 2);
}

async fn late_copies_cannot_close_a_gap(shard: Shard) {
    for sequence in [2, 1, 2, 3] {
        assert_eq!(shard.append(sequence, 1).await, Appended::Gap, "sequence {sequence}");
    }
    assert_eq!(shard.view().await.length, 0);
}

fn check_of(shard: &Shard, producer: u64, last: EntryId) -> CheckWrite {
    CheckWrite { shard: shard.spec.shard.clone(), producer: ProducerId(producer), sequence: 1, last }
}

async fn a_late_copy_of_a_lost_batch_does_not_hide_the_loss(shard: Shard) {
    // The first two producers were told of an id that Redis has lost. Then a copy was refused, or stored anew.
    for (producer, records, is_lost) in [(1, 0, true), (2, 1, true), (3, 1, false)] {
        let batch =
            |sequence, records| Append { producer: ProducerId(producer), ..shard.batch(sequence, records) };
        let told = match shard.send(&batch(1, records)).await {
            Appended::Stored { first } if !is_lost => first,
            _ => EntryId { ms: 7, seq: 0 },
        };
        let (check, checked) =
            (check_of(&shard, producer, told), if is_lost { Checked::Lost } else { Checked::Intact });
        assert_eq!(shard.shards.check_write(&check).await.unwrap(), checked);
        let next = Append { previous: Some(told), ..batch(if is_lost { 2 } else { 3 }, 1) };
        for _ in 0..2 {
            assert_eq!(shard.send(&next).await, Appended::Gap);
            assert_eq!(shard.shards.check_write(&check).await.unwrap(), checked);
        }
    }
}

async fn a_report_is_noticed_although_redis_has_lost_an_earlier_one(shard: Shard) {
    let mut verify =
        Verify { shard: shard.spec.shard.clone(), watermark: Default::default(), waits_for_replicas: false };
    for ms in [1000, 2000, 500] {
        shard.run("HDEL GUARD lost").await;
        shard.shards.check_write(&check_of(&shard, 1, EntryId { ms, seq: 0 })).await.unwrap();
        let verified = shard.shards.verify(&verify).await.unwrap().unwrap();
        assert!(matches!(verified.loss, Some(Evidence::Producer { .. })), "{ms}: {verified:?}");
        verify.watermark = verified.watermark;
        assert_eq!(shard.shards.verify(&verify).await.unwrap().unwrap().loss, None);
    }
}

async fn a_refusal_stands_when_the_seal_is_given_up(mut shard: Shard) {
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    assert_eq!(shard.append(1, 1).await, Appended::Refused(Refusal::Sealed));
    shard.sync(|spec| spec.gate = Gate::Open).await;
    assert_eq!(shard.append(1, 1).await, Appended::Refused(Refusal::Sealed));
    assert!(matches!(shard.append(2, 1).await, Appended::Stored { .. }));
    assert_eq!(shard.view().await.length, 1);
}

async fn a_void_learns_of_the_batch_or_shuts_it_out(shard: Shard) {
    let stored = shard.append(1, 2).await;
    assert_eq!(shard.append(1, 0).await, stored);
    assert_eq!(shard.append(2, 0).await, Appended::Refused(Refusal::Voided));
    assert_eq!(shard.append(2, 5).await, Appended::Refused(Refusal::Voided));
    assert_eq!(shard.view().await.length, 2);
}

async fn the_next_generation_opens_a_sealed_shard(mut shard: Shard) {
    let (old, grant) = (shard.fill(2).await, shard.claim_epoch(30).await);
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    let opening = Append { generation: Generation(2), ..shard.batch(1, 1) };
    assert!(matches!(shard.send(&opening).await, Appended::Stored { .. }));
    assert_eq!(shard.append(2, 1).await, Appended::Refused(Refusal::StaleGeneration));

    // The leader's seal comes once more, and neither closes the shard nor moves the cut.
    let view = shard.sync(|_| ()).await;
    assert_eq!((view.generation, view.gate, view.cut), (Generation(2), Gate::Open, None));
    let fetched = shard.fetch(&grant, EntryId::ZERO, 10).await.unwrap();
    assert_eq!((fetched.entries.len(), fetched.generation, fetched.cut), (3, Generation(2), Some(old[1])));
}

async fn a_guard_that_is_behind_is_not_open(mut shard: Shard) {
    for (sequence, (gate, generation)) in
        (1..).zip([(Gate::Open, 2), (Gate::Sealed, 3), (Gate::Closed, 1), (Gate::Closed, 2)])
    {
        shard.sync(|spec| spec.gate = gate).await;
        let append = Append { generation: Generation(generation), ..shard.batch(sequence, 1) };
        assert_eq!(shard.send(&append).await, Appended::Refused(Refusal::NotOpen), "{gate:?} {generation}");
    }
}

async fn a_missing_guard_or_stream_is_not_created(shard: Shard) {
    let mut append = shard.batch(1, 1);
    append.shard.incarnation = Incarnation(11);
    assert_eq!(shard.send(&append).await, Appended::NoGuard);
    append.shard.incarnation = Incarnation(9);
    assert_eq!(shard.send(&append).await, Appended::Gone);
    for (lost, left) in [("KEY", 1), ("GUARD", 0)] {
        shard.run(&format!("DEL {lost}")).await;
        assert_eq!(shard.append(1, 1).await, Appended::NoGuard);
        assert_eq!(shard.raw::<u32>("EXISTS KEY GUARD").await, left);
    }
}

async fn a_full_shard_pushes_back_until_the_slowest_group_reads(mut shard: Shard) {
    shard.sync(|spec| (spec.max_len, _) = (4, spec.groups.push(group("slow", 21)))).await;
    let stored = shard.fill(4).await;
    shard.commit(&shard.claim_epoch(30).await, stored[3], 4).await.unwrap();
    assert_eq!(shard.append(1, 1).await, Appended::Refused(Refusal::Full));

    shard.sync(|spec| spec.groups.reverse()).await;
    shard.commit(&shard.claim_epoch(31).await, stored[0], 1).await.unwrap();
    assert!(matches!(shard.append(2, 1).await, Appended::Stored { .. }));

    shard.sync(|spec| spec.groups.clear()).await;
    assert_eq!(shard.append(3, 1).await, Appended::Refused(Refusal::Full));
}

async fn drop_oldest_tells_the_group_what_it_missed(mut shard: Shard) {
    shard.sync(|spec| (spec.max_len, spec.overflow) = (5, Overflow::DropOldest)).await;
    let stored = shard.fill(12).await;
    let grant = shard.grant(30);
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!((claimed.missed, claimed.entries_read), (7, Some(7)));
    assert_eq!(shard.claim(&grant).await.unwrap().missed, 0);
    assert_eq!(ids(&shard.fetch(&grant, claimed.position, 100).await.unwrap()), stored[7..]);
}

async fn every_byte_and_the_largest_record_come_back(shard: Shard) {
    let all: Bytes = (0..=255).collect();
    let widest = (0..limits::RECORD_FIELDS).fold(Record::default(), |r, n| r.with_field(n.to_string(), "v"));
    let largest = Record::default().with_field("", vec![0xff; limits::RECORD_BYTES]);
    let records = vec![
        Record::default().with_key(all.clone()).with_field(all.clone(), all),
        Record::new("").with_key(""),
        Record::new("no key"),
        Record::new("one").with_field("payload", "two"),
        widest.with_key("wide"),
        largest,
    ];
    let sent = shard.send(&Append { records: records.clone().into(), ..shard.batch(1, 0) }).await;
    let Appended::Stored { first } = sent else { panic!("{sent:?}") };
    let fetched = shard.fetch(&shard.claim_epoch(30).await, EntryId::ZERO, 10).await.unwrap();
    assert_eq!(ids(&fetched), (0..6).map(|n| first.plus(n)).collect::<Vec<_>>());
    assert!(fetched.entries.iter().map(|entry| &entry.record).eq(&records));
}

async fn runs_of_records_with_different_fields_keep_their_order(shard: Shard) {
    let (grant, mut random, mut after) =
        (shard.claim_epoch(30).await, fastrand::Rng::with_seed(7), EntryId::ZERO);
    for sequence in 1..=40 {
        let mut records = Vec::new();
        for _ in 0..random.usize(1..6) {
            let (keyed, names) =
                (random.bool(), &["a", "b", "c", "d"][random.usize(..2)..random.usize(2..=4)]);
            for _ in 0..random.usize(1..4) {
                let mut value = || Bytes::from(random.u32(..).to_string());
                let fields = names.iter().map(|&name| (name.into(), value())).collect();
                records.push(Record { fields, key: keyed.then(value) });
            }
        }
        shard.send(&Append { records: records.clone().into(), ..shard.batch(sequence, 0) }).await;
        let entries = shard.fetch(&grant, after, 100).await.unwrap().entries;
        assert!(entries.iter().map(|entry| &entry.record).eq(&records), "{entries:?} {records:?}");
        after = entries[entries.len() - 1].id;
    }
}

async fn an_invalid_record_stops_the_whole_batch(shard: Shard) {
    let append = Append { records: [Record::new("fine"), Record::default()].into(), ..shard.batch(1, 0) };
    let error = shard.shards.append(&append).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.is_retryable()),
        (ErrorKind::Invalid, false, false)
    );
    assert!(error.to_string().contains("record 1 of the batch"), "{error}");
    assert_eq!(shard.view().await.length, 0);
}

async fn counters_are_exact_up_to_2_to_the_53(mut shard: Shard) {
    let top = 1 << 53;
    let view = shard
        .sync(|spec| {
            (spec.shard.incarnation.0, spec.version.0, spec.generation.0) = (top - 3, top - 2, top - 1);
            (spec.groups[0].incarnation.0, spec.max_len) = (top - 2, u64::MAX);
        })
        .await;
    assert_eq!((view.version.0, view.generation.0), (top - 2, top - 1));
    let append = Append { producer: ProducerId(u64::MAX), ..shard.batch(1, 1) };
    let Appended::Stored { first } = shard.send(&append).await else { panic!("not stored") };
    let grant = shard.claim_epoch(top - 1).await;
    assert_eq!(shard.claim(&shard.grant(top - 2)).await, Err(Denied::Fenced));
    assert_eq!(shard.sync(|spec| spec.gate = Gate::Sealed).await.cut, Some(first));
    assert_eq!(shard.fetch(&grant, first, 0).await.unwrap().cut, Some(first));
    assert_eq!(shard.group().await.epoch.0, top - 1);
    assert_eq!(shard.trim(u64::MAX, u64::MAX).await, 0);

    let error = shard.shards.append(&shard.batch(top + 1, 1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

async fn appends_seals_and_fences_notify_watchers(mut shard: Shard) {
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    notified(&mut watch).await;
    shard.fill(1).await;
    notified(&mut watch).await;
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    notified(&mut watch).await;
    shard.sync(|spec| spec.gate = Gate::Open).await;
    notified(&mut watch).await;
    shard.claim_epoch(30).await;
    notified(&mut watch).await;
    shard.sync(|spec| spec.groups[0].epoch.0 = 31).await;
    notified(&mut watch).await;

    // The last handle ends the subscription, and the connection stays good for the next.
    drop(watch);
    let subscribers = async || shard.raw::<(String, u32)>("PUBSUB SHARDNUMSUB GUARD").await.1;
    rsc_testkit::eventually("the unsubscription", async || subscribers().await == 0).await;
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    notified(&mut watch).await;
    assert_eq!(subscribers().await, 1);
    shard.delete(40, false).await;
    notified(&mut watch).await;
}
