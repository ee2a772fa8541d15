//! Reading records without a group, from shards that mix both formats.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rsc_protocol::http::Direction::{self, Backward, Forward};
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_shard::{GenerationRead, RangeRead};

use crate::world::Shard;

on_both!(
    any_range_is_read_from_either_end_in_steps_of_any_size,
    a_damaged_batch_is_an_error_for_each_of_its_records,
    a_generation_is_read_up_to_its_cut,
);

const ALL: RangeInclusive<EntryId> = EntryId::ZERO..=EntryId::MAX;

/// Stores batches of these sizes, alternately packed and plain.
async fn mix(shard: &mut Shard, sizes: &[usize]) -> Vec<(EntryId, Record)> {
    shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Packed, GuardLayout::V2)).await;
    let mut stored = Vec::new();
    for (&size, format) in sizes.iter().zip([StreamFormat::Packed, StreamFormat::Plain].into_iter().cycle()) {
        let append = Append { format, producer: ProducerId(fastrand::u64(2..)), ..shard.batch(1, size) };
        let Appended::Stored { first } = shard.send(&append).await else { panic!("it was refused") };
        stored.extend((0..).map(|offset| first.plus(offset)).zip(append.records.iter().cloned()));
    }
    stored
}

fn read(range: RangeInclusive<EntryId>, direction: Direction) -> RangeRead {
    RangeRead { range, direction, records: usize::MAX, bytes: usize::MAX }
}

async fn any_range_is_read_from_either_end_in_steps_of_any_size(mut shard: Shard) {
    let stored = mix(&mut shard, &[3, 2, 4, 1, 2]).await;
    assert_eq!(shard.raw::<usize>("XLEN KEY").await, 6);
    let bounds = [EntryId::ZERO].into_iter().chain(stored.iter().map(|it| it.0)).chain([EntryId::MAX]);
    let (key, bounds) = (&shard.spec.shard.key, Vec::from_iter(bounds));
    let ranges = (0..bounds.len()).flat_map(|low| (low..bounds.len()).map(move |high| (low, high)));
    for ((low, high), direction) in ranges.flat_map(|range| [(range, Forward), (range, Backward)]) {
        let range = bounds[low]..=bounds[high];
        let mut expected = Vec::from_iter(stored.iter().filter(|it| range.contains(&it.0)).cloned());
        if direction == Backward {
            expected.reverse();
        }
        let mut next = shard.shards.browse(key, &range, direction).await.unwrap();
        assert_eq!(next.map(|it| it.id), expected.first().map(|it| it.0), "{range:?} {direction:?}");
        let mut found = Vec::new();
        while let Some(at) = next.filter(|it| range.contains(&it.id)) {
            let rest = if direction == Forward { at.id..=*range.end() } else { *range.start()..=at.id };
            let mut step = read(rest, direction);
            match (low + high) % 3 {
                0 => step.bytes = at.entry_bytes,
                1 => step.records = 3,
                _ => {}
            }
            let mut records = shard.shards.read_range(key, &step).await.unwrap();
            assert_eq!(records.upcoming(), Some(at));
            found.extend(records.by_ref().map(|(id, record)| (id, record.unwrap())));
            next = records.upcoming();
        }
        assert_eq!(found, expected, "{range:?} {direction:?}");
    }

    let first = shard.shards.browse(key, &ALL, Forward).await.unwrap().unwrap();
    for (bytes, count) in [(first.entry_bytes - 1, 0), (first.entry_bytes, 3)] {
        let records = shard.shards.read_range(key, &RangeRead { bytes, ..read(ALL, Forward) }).await;
        assert_eq!(records.unwrap().count(), count);
    }
}

async fn a_damaged_batch_is_an_error_for_each_of_its_records(shard: Shard) {
    shard.run("XADD KEY 5-0 payload before").await;
    shard.run("EVAL redis.call('XADD',KEYS[1],'5-3','rsc:batch','3\\0324\\0322','rsc:data','0123456789abcdef') 1 KEY").await;
    shard.run("XADD KEY 6-0 rsc:batch nonsense rsc:data x").await;
    shard.run("XADD KEY 7-0 payload after").await;
    let records = shard.shards.read_range(&shard.spec.shard.key, &read(ALL, Backward)).await.unwrap();
    let shown = records.map(|(id, record)| match record {
        Ok(_) => format!("{id}"),
        Err(batch) => format!("{id}: {batch}"),
    });
    let checksum = "the packed batch of the records 5-1 to 5-3 cannot be read: its checksum is wrong";
    let header =
        "the packed batch of the records 6-0 to 6-0 cannot be read: its contents do not match its header";
    let damaged = ["5-3", "5-2", "5-1"].map(|id| format!("{id}: {checksum}"));
    let expected = ["7-0".into(), format!("6-0: {header}")].into_iter().chain(damaged).chain(["5-0".into()]);
    assert_eq!(Vec::from_iter(shown), Vec::from_iter(expected));
}

async fn a_generation_is_read_up_to_its_cut(mut shard: Shard) {
    let old = mix(&mut shard, &[3, 2]).await;
    let cut = old[4].0;
    shard.sync(|spec| (spec.generation, spec.cuts) = (Generation(2), vec![(Generation(1), cut)])).await;
    let new = mix(&mut shard, &[4]).await;
    let of = async |shard: &Shard, generation| {
        let read = read(ALL, Forward);
        shard.shards.read_generation(&shard.spec.shard, Generation(generation), &read).await.unwrap()
    };
    for (generation, count, next) in [(0, 0, Some(old[0].0)), (1, 5, Some(new[0].0)), (2, 9, None)] {
        let GenerationRead::Found(mut records, extent) = of(&shard, generation).await else { panic!() };
        assert_eq!((records.by_ref().count(), records.upcoming().map(|it| it.id)), (count, next));
        assert_eq!(
            (extent.first, extent.last, extent.added, extent.removed),
            (Some(old[0].0), new[3].0, 9, 0)
        );
    }

    shard.run("XTRIM KEY MAXLEN 0").await;
    shard.delete(30, true).await;
    assert!(matches!(of(&shard, 2).await, GenerationRead::Removed { last } if last == new[3].0));
    shard.delete(31, false).await;
    assert!(matches!(of(&shard, 2).await, GenerationRead::Gone));
    shard.run("DEL GUARD").await;
    assert!(matches!(of(&shard, 2).await, GenerationRead::Missing));
}

#[tokio::test]
async fn a_read_writes_nothing_even_where_other_scripts_cache_what_they_learn() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    shard.run(&format!("XADD KEY * payload {}", "x".repeat(100_000))).await;
    let guard = async || shard.raw::<BTreeMap<String, String>>("HGETALL GUARD").await;
    let before = guard().await;
    shard.shards.read_generation(&shard.spec.shard, Generation(1), &read(ALL, Forward)).await.unwrap();
    assert_eq!(guard().await, before);
    shard.view().await;
    assert_ne!(guard().await, before);
}
