//! What requests cost Redis, counted in the commands that its scripts run and the entries that those return.

use std::time::Duration;

use rsc_protocol::limits::{FETCH_CEILING_BYTES, RECORD_BYTES};
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::{ConnectionKind, cmd};

use crate::owner::{ALL, HIGH, LOW, adding, hash, naming, reason};
use crate::world::{GROUP, Shard, fetch, group, notified};

const LARGE: usize = 1 << 20;

/// No two are equal, or Redis's Lua would keep one copy for all.
fn payload(bytes: usize) -> Vec<u8> {
    let mut payload = vec![b'x'; bytes];
    payload[..8].copy_from_slice(&fastrand::u64(..).to_le_bytes());
    payload
}

impl Shard {
    /// Stores one record through the guard, or else with a plain `XADD`.
    async fn add(&self, bytes: usize, guarded: bool) -> EntryId {
        if !guarded {
            let add = cmd("XADD").arg(self.key()).arg("*").arg("payload").arg(payload(bytes)).take();
            let reply = self.shards.redis().command(ConnectionKind::Write, self.key(), &add).await;
            return reply.unwrap().decode::<String>().unwrap().parse().unwrap();
        }
        let (producer, records) = (ProducerId(fastrand::u64(2..)), vec![Record::new(payload(bytes))].into());
        match self.send(&Append { producer, records, ..self.batch(1, 0) }).await {
            Appended::Stored { first } => first,
            other => panic!("{other:?}"),
        }
    }

    async fn info(&self, section: &str, field: &str) -> usize {
        let info: String = self.raw(&format!("INFO {section}")).await;
        let value = info.lines().find_map(|line| line.strip_prefix(field)).unwrap_or("0");
        value.split(',').next().unwrap().parse().unwrap()
    }

    async fn calls(&self, command: &str) -> usize {
        self.info("commandstats", &format!("cmdstat_{command}:calls=")).await
    }

    /// Whether `work` has a script read a large entry. Lua keeps its copy until it next collects garbage.
    async fn copies_an_entry(&self, work: impl Future) -> bool {
        let collect = cmd("EVAL").arg("collectgarbage() collectgarbage('stop')").arg(0).take();
        self.shards.redis().command(ConnectionKind::Control, self.key(), &collect).await.unwrap();
        let before = self.info("memory", "used_memory_vm_eval:").await;
        work.await;
        self.info("memory", "used_memory_vm_eval:").await > before + LARGE / 2
    }

    /// The view is the one that Redis gives when nothing is cached.
    async fn assert_cache_is_true(&self) {
        let cached = self.view().await;
        let fields: Vec<String> = self.raw("HKEYS GUARD").await;
        for field in fields.iter().filter(|field| *field == "summary" || field.starts_with("note:")) {
            let forget = cmd("HDEL").arg(self.guard()).arg(field).take();
            self.shards.redis().command(ConnectionKind::Control, self.key(), &forget).await.unwrap();
        }
        assert_eq!(cached, self.view().await);
    }
}

async fn start() -> (rsc_testkit::Redis, Shard) {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    (server, shard)
}

#[tokio::test]
async fn idle_groups_before_large_records_copy_none_of_them_twice() {
    for guarded in [true, false] {
        let (_server, mut shard) = start().await;
        let mut ids = Vec::new();
        for _ in 0..4 {
            ids.push(shard.add(LARGE, guarded).await);
        }
        // One group is before all records, one between two, and one has a record pending.
        let sought = GroupSpec { reset: Some((Version(21), Reset::After(ids[1]))), ..group("sought", 12) };
        let groups = [sought, group("unread", 13)];
        assert!(shard.copies_an_entry(shard.clone().sync(|spec| spec.groups.extend(groups.clone()))).await);
        shard.sync(|spec| spec.groups.extend(groups)).await;
        shard.read_pending(1).await;
        shard.run(&format!("XDEL KEY {}", ids[2])).await;

        let all = EntryId::ZERO..=EntryId { ms: u64::MAX, seq: u64::MAX };
        let chores = async || {
            let next = Vec::from_iter(shard.view().await.groups.iter().map(|group| group.next_unread));
            assert_eq!(next, [ids[0], ids[3], ids[0]].map(Some));
            assert_eq!(shard.trim(0, 0).await, 0);
            shard.try_sync().await;
            for (direction, id) in [(http::Direction::Forward, ids[0]), (http::Direction::Backward, ids[3])] {
                let next = shard.shards.browse(&shard.spec.shard.key, &all, direction).await.unwrap();
                assert_eq!(next.map(|next| next.id), Some(id));
            }
        };
        chores().await;
        assert!(!shard.copies_an_entry(chores()).await);
        shard.assert_cache_is_true().await;
    }
}

#[tokio::test]
async fn small_records_behind_a_large_one_flow_without_copying_it() {
    for guarded in [true, false] {
        let (_server, mut shard) = start().await;
        let first = shard.add(LARGE, guarded).await;
        shard.sync(|spec| spec.max_len = 2).await;
        let grant = shard.claim_epoch(30).await;
        shard.commit(&grant, first, 1).await.unwrap();
        for count in 2..6 {
            let round = async {
                // The shard is above its `maxLen`, so an append has to work out what is unread.
                let id = shard.add(10, guarded).await;
                assert_eq!(shard.commit(&grant, id, count).await.unwrap().entries_read, Some(count));
                assert_eq!((shard.view().await.entries_added, shard.group().await.lag), (count, Some(0)));
            };
            assert!(!shard.copies_an_entry(round).await);
        }
        shard.assert_cache_is_true().await;
    }
}

#[tokio::test]
async fn only_the_first_commit_inside_a_large_batch_copies_it() {
    let (_server, mut shard) = start().await;
    shard.sync(|spec| (spec.format, spec.layout) = (StreamFormat::Packed, GuardLayout::V2)).await;
    let grant = shard.claim_epoch(30).await;
    let small = shard.add(10, true).await;
    shard.commit(&grant, small, 1).await.unwrap();
    let random = |_| Record::new(Vec::from_iter((0..LARGE / 4).map(|_| fastrand::u8(..))));
    let (producer, records) = (ProducerId(2), Vec::from_iter((0..4).map(random)).into());
    let Appended::Stored { first } = shard.send(&Append { producer, records, ..shard.batch(1, 0) }).await
    else {
        panic!("not stored")
    };
    shard.add(10, true).await;
    for offset in 0..4 {
        let commit = async { shard.commit(&grant, first.plus(offset), offset + 2).await.unwrap() };
        assert_eq!(shard.copies_an_entry(commit).await, offset == 0);
    }
    shard.run("XADD KEY 9999999999999-0 payload later").await;
    assert_eq!(shard.commit(&grant, EntryId { ms: 9999999999998, seq: 0 }, 7).await, Err(Denied::Unclaimed));
}

#[tokio::test]
async fn what_is_cached_about_large_records_stays_true_whoever_changes_the_shard() {
    let (_server, shard) = start().await;
    let (mut random, mut ids) = (fastrand::Rng::with_seed(7), vec![EntryId::ZERO]);
    for _ in 0..150 {
        for _ in 0..random.u8(1..4) {
            let (id, bytes) =
                (ids[random.usize(ids.len().saturating_sub(6)..ids.len())], [10, 20_000][random.usize(..2)]);
            match random.u8(..10) {
                0..5 => ids.push(shard.add(bytes, random.bool()).await),
                5 => shard.run(&format!("XTRIM KEY MAXLEN {}", random.u8(2..8))).await,
                6 => _ = shard.trim(random.u64(..4), u64::from(u32::MAX)).await,
                // Not one that nobody has seen: the summary cannot tell that it was ever there.
                7 if shard.view().await.length > 0 => shard.run(&format!("XDEL KEY {id}")).await,
                _ => shard.run(&format!("XGROUP SETID KEY {GROUP} {id}")).await,
            }
        }
        shard.assert_cache_is_true().await;
    }
}

#[tokio::test]
async fn full_memory_refuses_records_and_still_does_not_copy_the_large_ones() {
    let (_server, mut shard) = start().await;
    shard.sync(|spec| spec.max_len = 1).await;
    let id = shard.add(LARGE, true).await;
    shard.run(&format!("XGROUP SETID KEY {GROUP} {id}")).await;
    shard.run("CONFIG SET maxmemory 1").await;
    assert_eq!(shard.append(1, 1).await, Appended::Refused(Refusal::OutOfMemory));
    shard.view().await;
    assert!(!shard.copies_an_entry(shard.view()).await);
}

#[tokio::test]
async fn large_dead_letters_are_listed_again_without_copying_them() {
    let (_server, shard) = start().await;
    let grant = shard.claim_epoch(30).await;
    for _ in 0..2 {
        let reason = DeadLetterReason { cause: http::LetterCause::Handler, attempts: 1, error: "odd".into() };
        let request =
            StoreDeadLetter { grant: grant.clone(), id: shard.add(LARGE, true).await, reason, held: None };
        shard.shards.store_dead_letter(&request).await.unwrap().unwrap();
    }
    let of = GroupRef { shard: grant.shard, group: grant.group, incarnation: grant.group_incarnation };
    let list = async || shard.shards.letters(&of, EntryId::ZERO, 10).await.unwrap();
    let (letters, more) = list().await;
    assert_eq!((letters.len(), more), (2, false));
    assert!(!shard.copies_an_entry(async { assert_eq!(list().await.0, letters) }).await);
    shard.shards.remove_letter(&of, letters[0].id).await.unwrap();
    assert_eq!(list().await.0, letters[1..]);
}

#[tokio::test]
async fn a_held_record_is_copied_only_by_a_request_that_returns_it() {
    let (_server, shard) = start().await;
    let (mut owner, _) = shard.own(ALL, 30).await;
    let records = shard.store((0..3).map(|_| Record::new(payload(LARGE)).with_key("k"))).await;
    owner.update([adding(&records)]).await.unwrap();
    owner.commit(&records[2], 3, 3).await.unwrap();
    shard.trim(0, 0).await;
    let mut chores = async |removed: &HeldRecord| {
        shard.held_keys().await;
        shard.shards.held_ids(&shard.of(), None).await.unwrap();
        shard.manage("k", HeldAction::Retry).await;
        owner.claim().await.unwrap();
        owner.update([KeyUpdate { remove: vec![removed.id()], ..naming(hash("k")) }]).await.unwrap();
    };
    // The first round loads the scripts, which takes memory too.
    chores(&records[1]).await;
    assert!(!shard.copies_an_entry(chores(&records[0])).await);
    assert!(shard.copies_an_entry(owner.read("k")).await);
}

#[tokio::test]
async fn a_record_that_is_settled_is_not_read_for_a_letter() {
    let (_server, shard) = start().await;
    let (grant, id) = (shard.claim_epoch(30).await, shard.add(LARGE, true).await);
    let request = StoreDeadLetter { grant, id, held: None, reason: reason() };
    let store = async || shard.shards.store_dead_letter(&request).await.unwrap().unwrap();
    assert!(shard.copies_an_entry(store()).await);
    assert!(!shard.copies_an_entry(store()).await);
    shard.commit(&request.grant, id, 1).await.unwrap();
    assert!(!shard.copies_an_entry(store()).await);
}

#[tokio::test]
async fn a_commit_reads_the_other_slices_only_when_it_moves_the_lowest_position() {
    let (_server, shard) = start().await;
    let records = shard.store_keys(["k"; 3]).await;
    let (mut low, mut high) = (shard.own(LOW, 30).await.0, shard.own(HIGH, 30).await.0);
    high.commit(&records[0], 1, 0).await.unwrap();
    shard.run("CONFIG RESETSTAT").await;
    high.commit(&records[2], 3, 0).await.unwrap();
    let (reads, moves) = (shard.calls("hmget").await, shard.calls("xgroup|setid").await);
    low.commit(&records[2], 3, 3).await.unwrap();
    assert_eq!((moves, shard.calls("xgroup|setid").await), (0, 1));
    assert_eq!(shard.calls("hmget").await, 2 * reads + 1);
}

#[tokio::test]
async fn a_reader_that_meets_large_records_after_tiny_ones_makes_redis_send_a_bounded_amount() {
    for (guarded, caught_up) in [(true, false), (false, false), (true, true), (false, true)] {
        let (_server, shard) = start().await;
        let (grant, mut ids) = (shard.claim_epoch(30).await, shard.fill(600).await);
        let mut next = fetch(&grant, EntryId::ZERO, 500);
        let mut read = Vec::new();
        let mut read_all = async |read: &mut Vec<EntryId>| loop {
            let before = shard.info("stats", "total_net_output_bytes:").await;
            let fetched = shard.shards.fetch(&next).await.unwrap().unwrap();
            let sent = shard.info("stats", "total_net_output_bytes:").await - before;
            assert!(sent <= FETCH_CEILING_BYTES + 10_000, "{sent} bytes for {:?}", next.plan());
            read.extend(fetched.entries.iter().map(|entry| entry.id));
            (next.after, next.size_hint) = (read[read.len() - 1], fetched.size_hint);
            next.caught_up = fetched.entries.len() < next.count && !fetched.truncated;
            if next.caught_up {
                break;
            }
        };
        if caught_up {
            read_all(&mut read).await;
        }
        for _ in 0..6 {
            ids.push(shard.add(RECORD_BYTES - 100, guarded).await);
        }
        read_all(&mut read).await;
        assert_eq!(read, ids);
    }
}

#[tokio::test]
async fn a_backlog_of_small_records_is_read_without_a_script() {
    let (_server, shard) = start().await;
    let (grant, ids) = (shard.claim_epoch(30).await, [shard.fill(300).await, shard.fill(300).await].concat());
    let size_hint = shard.fetch(&grant, EntryId::ZERO, 1).await.unwrap().size_hint;
    let scripts = shard.calls("eval").await;
    let fetched =
        shard.shards.fetch(&Fetch { size_hint, ..fetch(&grant, ids[0], 500) }).await.unwrap().unwrap();
    assert_eq!((crate::world::ids(&fetched), shard.calls("eval").await), (ids[1..501].to_vec(), scripts));
}

#[tokio::test]
async fn one_more_group_and_an_inspection_of_one_cost_the_same_beside_any_number_of_others() {
    let mut costs = Vec::new();
    for others in [3, 600] {
        let (_server, mut shard) = start().await;
        let ids = shard.fill(2).await;
        let mut view =
            shard.sync(|spec| spec.groups.extend((0..others).map(|n| group(&format!("g{n}"), 12)))).await;
        let grant = shard.claim_epoch(30).await;
        shard.run("CONFIG RESETSTAT").await;

        let (mut spec, version) = (shard.spec.clone(), Version(shard.spec.version.0 + 1));
        spec.groups = vec![GroupSpec { reset: Some((version, Reset::Latest)), ..group("new", 40) }];
        spec.delta =
            Some(Delta { base: spec.version, after: view.last, removed: vec!["g1".parse().unwrap()] });
        spec.version = version;
        let Synced::Done { view: partial, .. } = shard.shards.sync(&spec).await.unwrap() else { panic!() };
        assert_eq!(shard.shards.sync(&spec).await.unwrap(), Synced::Diverged);
        view.merge_newer(partial);

        shard.fill(3).await;
        shard.commit(&grant, ids[0], 1).await.unwrap();
        let only = Selection { after: view.last, groups: Vec::new(), if_grown: vec![grant.group] };
        let inspect = Inspect { only: Some(only), ..Inspect::whole(grant.shard) };
        let inspected = shard.shards.inspect_counting(&inspect, tokio::time::Instant::now()).await;
        let Ok(Inspected::Found(partial)) = inspected else { panic!("{inspected:?}") };
        view.merge_newer(partial);
        shard.trim(100, Duration::from_secs(3600).as_millis() as u64).await;

        assert_eq!(shard.calls("xinfo|groups").await, 0);
        costs.push(shard.info("stats", "total_commands_processed:").await);
        assert_eq!(view, shard.view().await);
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test]
async fn an_inspection_notifies_of_an_entry_whose_writer_did_not() {
    let (_server, shard) = start().await;
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    notified(&mut watch).await;
    let id = shard.add(10, false).await;
    shard.run("CONFIG RESETSTAT").await;
    for announced in [EntryId::ZERO, id] {
        let inspect = Inspect { announced: Some(announced), ..Inspect::whole(shard.spec.shard.clone()) };
        shard.shards.inspect_counting(&inspect, tokio::time::Instant::now()).await.unwrap();
    }
    notified(&mut watch).await;
    assert_eq!(shard.calls("spublish").await, 1);
}
