//! Marks, named producers and outboxes, in what the model of a shard leaves out.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rsc_protocol::limits::{
    MARK_MEMORY_MS, OUTBOX_READ_BYTES, PRODUCER_MEMORY_MS, PRODUCER_NAMES, SOURCE_MEMORY_MS,
};
use rsc_protocol::shard::*;
use rsc_protocol::*;
use rsc_redis::{ErrorKind, cmd};
use rsc_testkit::{Redis, eventually_ok};

use crate::owner::{ALL, HIGH, LOW, adding};
use crate::world::{Shard, connect, group, records};

on_both!(
    a_commit_with_outputs_takes_effect_once,
    a_read_of_an_outbox_ends_with_the_batch_that_crosses_the_limit,
    a_commit_with_outputs_clears_any_pending_list_in_one_call,
    no_acknowledgement_of_a_stage_is_dropped,
    a_source_is_forgotten_before_its_marks_are,
    a_mark_expires_unless_it_is_used,
    what_is_deleted_leaves_no_source_behind,
);

const NONE: MinReplicas = MinReplicas::fixed(0);
const HOUR_MS: u64 = 3_600_000;

fn ago(ms: u64) -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - ms
}

pub(crate) fn encoded(records: impl IntoIterator<Item = Record>) -> Arc<[EncodedRecord]> {
    records.into_iter().map(|record| EncodedRecord::new(&record, 0).unwrap()).collect()
}

/// One batch for the stream `out`, whose token is the claim's number.
pub(crate) fn outputs(claim: u64, records: Vec<Record>) -> Outputs {
    let batches = vec![("out".parse().unwrap(), encoded(records))];
    Outputs { claim, acked: Vec::new(), token: claim, batches, min_replicas: NONE }
}

pub(crate) fn stage_commit(grant: &Grant, through: EntryId, outputs: Outputs) -> Commit {
    let progress = SliceProgress { claim: outputs.claim, ..Default::default() };
    Commit {
        grant: grant.clone(),
        through,
        entries_read: None,
        release: None,
        progress,
        outputs: Some(outputs),
    }
}

impl Shard {
    /// This many records of a source, numbered from `first`.
    pub(crate) fn relay_of(&self, source: u64, first: u64, count: usize) -> Relay {
        let through = Mark { number: first + count as u64 - 1, token: 1 };
        Relay {
            shard: self.spec.shard.clone(),
            generation: self.spec.generation,
            holder: 0,
            parts: vec![RelayPart { source: SourceId::Routed(source), after: 0, first, through }],
            records: encoded(records(count)),
            format: self.spec.format,
            min_replicas: NONE,
        }
    }

    pub(crate) async fn relay(&self, source: u64, first: u64, count: usize) -> RelayOutcome {
        self.shards.relay(&self.relay_of(source, first, count)).await.unwrap().outcome
    }

    async fn mark(&self, source: u64) -> u64 {
        self.shards.relay(&self.relay_of(source, 1, 0)).await.unwrap().marks[0].number
    }

    /// Reads the outbox for `out` from its start.
    pub(crate) fn outbox(&self) -> UpdateSource {
        let name = SourceName::Outbox { group: Incarnation(11), stream: "out".parse().unwrap() };
        UpdateSource {
            of: SourceRef { shard: self.spec.shard.clone(), name },
            holder: None,
            floor: Mark::default(),
            revision: 0,
            route: None,
            read_after: Some(Mark::default()),
            min_replicas: NONE,
        }
    }

    /// A request of one run of the producer `import`.
    pub(crate) fn import(&self, id: u64, claims: bool) -> UpdateSource {
        let of = SourceRef {
            shard: self.spec.shard.clone(),
            name: SourceName::Producer("import".parse().unwrap()),
        };
        let holder = Some(Holder { id, claims, first: 0, closes: false });
        UpdateSource { of, holder, read_after: None, ..self.outbox() }
    }

    pub(crate) async fn source(&self, update: &UpdateSource) -> SourceState {
        self.shards.update_source(update).await.unwrap().unwrap()
    }

    pub(crate) async fn emit(
        &self,
        grant: &Grant,
        through: EntryId,
        outputs: Outputs,
    ) -> Result<Committed, Denied> {
        self.shards.commit(&stage_commit(grant, through, outputs)).await.unwrap()
    }

    pub(crate) async fn set_field(&self, field: &str, value: impl redis::ToRedisArgs) {
        let set = cmd("HSET").arg(self.guard()).arg(field).arg(value).take();
        self.shards.redis().command(rsc_redis::ConnectionKind::Control, self.key(), &set).await.unwrap();
    }

    /// Sets the last words of a field, which are times, to this long ago.
    async fn age(&self, field: &str, words: usize, ms: u64) {
        let text: String = self.raw(&format!("HGET GUARD {field}")).await;
        let head = text.rsplitn(words + 1, ' ').last().unwrap();
        self.set_field(field, format!("{head}{}", format!(" {}", ago(ms)).repeat(words))).await;
    }

    async fn source_fields(&self) -> Vec<String> {
        let mut fields: Vec<String> = self.raw("HKEYS GUARD").await;
        fields.retain(|field| ["mark", "source", "out"].iter().any(|kind| field.starts_with(kind)));
        fields.sort();
        fields
    }
}

async fn a_commit_with_outputs_takes_effect_once(shard: Shard) {
    let ids = shard.fill(4).await;
    for (grant, through) in [(shard.grant(30), ids[0]), (shard.slice_grant(ALL, 31), ids[2])] {
        shard.claim(&grant).await.unwrap();
        shard.emit(&grant, through, outputs(1, records(2))).await.unwrap();
        assert_eq!(shard.emit(&grant, through, outputs(1, records(2))).await, Err(Denied::Unclaimed));
        // A request that a new claim has overtaken.
        let claim = Claim { grant: grant.clone(), seen: None, forked: false, number: 4 };
        let claimed = shard.shards.claim(&claim).await.unwrap().unwrap();
        assert_eq!(shard.emit(&grant, ids[3], outputs(2, records(2))).await, Err(Denied::Unclaimed));
        assert_eq!((claimed.position, claimed.outboxes), (through, vec!["out".parse().unwrap()]));
    }
    let group = shard.group().await;
    assert_eq!((group.position, group.outputs), (ids[2], Some(4)));
}

async fn a_read_of_an_outbox_ends_with_the_batch_that_crosses_the_limit(shard: Shard) {
    let grant = shard.claim_epoch(30).await;
    let record = |n| Record::new(vec![n as u8; OUTBOX_READ_BYTES as usize * 2 / 5]);
    for claim in 1..=4 {
        shard.emit(&grant, EntryId::ZERO, outputs(claim, vec![record(claim)])).await.unwrap();
    }
    let first = shard.source(&shard.outbox()).await;
    let floor = first.batches.last().unwrap().last();
    let rest = shard.source(&UpdateSource { floor, read_after: Some(floor), ..shard.outbox() }).await;
    assert_eq!((first.batches.len(), rest.batches.len(), rest.bytes * 4), (3, 1, first.bytes));
    let read = first.batches.iter().chain(&rest.batches).map(|batch| batch.records[0].decode());
    assert!(read.eq((1..=4).map(record)));
}

async fn a_commit_with_outputs_clears_any_pending_list_in_one_call(shard: Shard) {
    let ids = shard.fill(5003).await;
    shard.read_pending(5003).await;
    let grant = shard.claim_epoch(30).await;
    shard
        .emit(&grant, ids[5000], Outputs { acked: vec![ids[5002]], ..outputs(1, records(1)) })
        .await
        .unwrap();
    let group = shard.group().await;
    assert_eq!((group.pending, group.next_unread, group.outputs), (1, Some(ids[5001]), Some(1)));
}

async fn no_acknowledgement_of_a_stage_is_dropped(shard: Shard) {
    let acking = |claim, seqs: std::ops::Range<u64>| Outputs {
        acked: seqs.map(|seq| EntryId { ms: 1, seq }).collect(),
        ..outputs(claim, records(1))
    };
    let (low, high) = (shard.own(LOW, 30).await.0.grant, shard.own(HIGH, 31).await.0.grant);
    shard.emit(&low, EntryId::ZERO, acking(1, 10..65_546)).await.unwrap();
    assert_eq!(shard.emit(&low, EntryId::ZERO, acking(2, 65_546..65_547)).await, Err(Denied::Unclaimed));
    shard.emit(&high, EntryId::ZERO, acking(1, 70_000..70_004)).await.unwrap();

    // A merge keeps all, and its owner can still go on from the position.
    let (owner, claimed) = shard.own(ALL, 32).await;
    assert_eq!(claimed.acked.len(), 65_540);
    shard.emit(&owner.grant, EntryId::ZERO, acking(1, 2..4)).await.unwrap();
    let acked: String = shard.raw("HGET GUARD acked:billing").await;
    assert_eq!((acked.split(' ').count(), shard.group().await.outputs), (65_542, Some(3)));
}

async fn a_source_is_forgotten_before_its_marks_are(shard: Shard) {
    let closing = |id| UpdateSource {
        holder: Some(Holder { id, claims: false, first: 0, closes: true }),
        ..shard.import(id, false)
    };
    shard.source(&shard.import(1, true)).await;
    shard.source(&closing(1)).await;
    shard.age("source:import", 2, 10 * SOURCE_MEMORY_MS).await;
    let reopened = shard.source(&shard.import(2, true)).await;
    assert_eq!((reopened.holder, reopened.is_forgotten), (2, false));

    // A run that only claims renews no mark, so the time goes on running.
    shard.age("source:import", 2, SOURCE_MEMORY_MS - HOUR_MS).await;
    let times = async || {
        let text: String = shard.raw("HGET GUARD source:import").await;
        Vec::from_iter(text.rsplit(' ').take(2).map(|time| time.parse::<u64>().unwrap() > ago(HOUR_MS)))
    };
    assert!(!shard.source(&shard.import(3, true)).await.is_forgotten);
    assert_eq!(times().await, [true, false]);
    shard.source(&shard.import(3, false)).await;
    assert_eq!(times().await, [true, true]);

    shard.age("source:import", 2, SOURCE_MEMORY_MS + HOUR_MS).await;
    for update in [shard.import(4, true), closing(3), shard.import(4, true)] {
        let state = shard.source(&UpdateSource { floor: Mark { number: 9, token: 0 }, ..update }).await;
        assert_eq!((state.is_forgotten, state.holder, state.floor.number), (true, 3, 0));
    }
    let listed = shard.shards.producers(&shard.spec.shard).await.unwrap().remove(0);
    assert!(listed.idle > Duration::from_millis(SOURCE_MEMORY_MS) && !listed.is_closed);
    assert!(shard.shards.forget_producer(&shard.spec.shard, &listed.name).await.unwrap());
    assert_eq!(shard.source(&shard.import(4, true)).await, SourceState { holder: 1, ..Default::default() });

    let grant = shard.claim_epoch(30).await;
    for claim in [1, 2] {
        shard.emit(&grant, EntryId::ZERO, outputs(claim, records(1))).await.unwrap();
    }
    shard.age("outbox:11/out/0", 1, SOURCE_MEMORY_MS + HOUR_MS).await;
    let old = shard.source(&shard.outbox()).await;
    let rest = shard.source(&UpdateSource { floor: old.batches[0].last(), ..shard.outbox() }).await;
    assert_eq!((old.is_forgotten, rest.is_forgotten, rest.batches.len()), (true, false, 1));
}

async fn a_mark_expires_unless_it_is_used(shard: Shard) {
    let field = |source: u64| format!("mark:1:{source:016x}");
    for (source, age) in [(1, MARK_MEMORY_MS - HOUR_MS), (2, 2 * MARK_MEMORY_MS), (3, 2 * MARK_MEMORY_MS)] {
        assert_eq!(shard.relay(source, 1, 2).await, RelayOutcome::Stored);
        shard.age(&field(source), 1, age).await;
    }
    shard.set_field("relay:17", "3 0000000000000000").await;
    assert_eq!(shard.mark(2).await, 2);
    shard.trim(0, 0).await;
    assert_eq!(shard.source_fields().await.len(), 3, "the clock may just have jumped");
    shard.set_field("expiry", format!("0 {}", ago(3 * HOUR_MS))).await;
    shard.trim(0, 0).await;
    assert_eq!(shard.source_fields().await, [field(1), field(2)]);
    assert!(shard.raw::<bool>("HEXISTS GUARD relay:17").await);
}

async fn what_is_deleted_leaves_no_source_behind(mut shard: Shard) {
    let lasts = async |shard: &Shard, ms: u64| (ms - HOUR_MS..=ms).contains(&shard.raw("PTTL GUARD").await);
    let grant = shard.claim_epoch(30).await;
    shard.relay(1, 1, 2).await;
    shard.run("XTRIM KEY MAXLEN 0").await;
    shard.emit(&grant, EntryId::ZERO, outputs(1, records(2))).await.unwrap();
    shard.sync(|spec| spec.groups[0].reset = Some((spec.version, Reset::Latest))).await;
    assert_eq!((shard.delete(21, true).await, shard.group().await.outputs), (Deleted::NotEmpty, Some(2)));
    shard.sync(|spec| spec.groups = vec![group("billing", 22)]).await;
    assert_eq!(shard.source_fields().await, ["mark:1:0000000000000001"]);

    shard.source(&shard.import(1, true)).await;
    assert_eq!(shard.delete(22, true).await, Deleted::NotEmpty);
    shard.shards.forget_producer(&shard.spec.shard, &"import".parse().unwrap()).await.unwrap();
    assert_eq!(shard.delete(22, true).await, Deleted::Done);
    assert!(shard.mark(1).await == 2 && lasts(&shard, MARK_MEMORY_MS).await);

    shard.sync(|spec| spec.generation.0 = 3).await;
    shard.source(&shard.import(1, true)).await;
    shard.emit(&shard.claim_epoch(31).await, EntryId::ZERO, outputs(1, records(2))).await.unwrap();
    assert_eq!(shard.delete(40, false).await, Deleted::Done);
    assert!(shard.source_fields().await.is_empty() && lasts(&shard, PRODUCER_MEMORY_MS).await);
}

#[tokio::test]
async fn requests_beyond_the_limits_are_refused_and_change_nothing() {
    let server = Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let grant = shard.claim_epoch(30).await;
    shard.source(&shard.import(1, true)).await;
    shard.set_field("sources", PRODUCER_NAMES).await;
    assert_eq!(shard.source(&shard.import(2, true)).await.holder, 2);
    let mut another = shard.import(1, true);
    another.of.name = SourceName::Producer("another".parse().unwrap());
    let commit = async |batches| {
        let commit = stage_commit(&grant, EntryId::ZERO, Outputs { batches, ..outputs(1, Vec::new()) });
        shard.shards.commit(&commit).await.unwrap_err()
    };
    let batch = |n: usize| (format!("out{n}").parse().unwrap(), encoded(records(1)));
    let mut backward = shard.relay_of(1, 5, 1);
    backward.parts[0].through.number = 4;
    for (error, cause) in [
        (shard.shards.update_source(&another).await.unwrap_err(), "10000 named producers"),
        (commit((0..65).map(batch).collect()).await, "the limit is 64"),
        (commit(vec![batch(1), batch(1)]).await, "`out1` must be one batch"),
        (commit(outputs(1, Vec::new()).batches).await, "not empty"),
        (shard.shards.relay(&backward).await.unwrap_err(), "below its first"),
        (shard.shards.relay(&Relay { parts: Vec::new(), ..backward }).await.unwrap_err(), "not 0"),
    ] {
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(shard.source_fields().await, ["source:import", "sources"]);
}

#[tokio::test]
async fn on_full_memory_outputs_are_committed_but_not_relayed() {
    let server = Redis::start().await.unwrap();
    let mut shard = Shard::at(&server.url()).await;
    let stored = shard.store_keys(["k"; 2]).await;
    let (owner, _) = shard.own(ALL, 30).await;
    assert_eq!(shard.relay(1, 1, 2).await, RelayOutcome::Stored);
    server.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();

    shard.emit(&owner.grant, stored[0].entry.id, outputs(1, records(2))).await.unwrap();
    let update =
        UpdateHeld { outputs: Some(outputs(2, records(1))), ..owner.request([adding(&stored[1..])]) };
    shard.shards.update_held(&update).await.unwrap().unwrap();
    let last = shard.source(&shard.outbox()).await.last;
    assert_eq!(shard.source(&UpdateSource { floor: last, ..shard.outbox() }).await.floor.number, 3);
    shard.source(&shard.import(1, true)).await;
    assert!(shard.shards.forget_producer(&shard.spec.shard, &"import".parse().unwrap()).await.unwrap());
    for format in [StreamFormat::Plain, StreamFormat::Packed] {
        shard.sync(|spec| (spec.format, spec.layout) = (format, GuardLayout::V2)).await;
        let relay = Relay { holder: 1, ..shard.relay_of(1, 3, 2) };
        let Relayed { outcome, marks } = shard.shards.relay(&relay).await.unwrap();
        assert_eq!((outcome, marks[0].number), (RelayOutcome::Refused(Refusal::OutOfMemory), 2));
    }
    assert_eq!(shard.view().await.length, 4);
}

#[tokio::test]
async fn nothing_is_passed_on_that_the_replica_lacks() {
    let server = Redis::start().await.unwrap();
    let replica = server.start_replica().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let min_replicas = MinReplicas::fixed(1);
    let (low, high) = (shard.own(LOW, 30).await.0, shard.own(HIGH, 31).await.0);
    let query = Relay { min_replicas, ..shard.relay_of(1, 1, 0) };
    eventually_ok("the replica", async || shard.shards.relay(&query).await).await;

    // WAIT need not wait after a script that wrote nothing, so a request that only reads must write too.
    let changes = async || {
        let info: String = shard.raw("INFO persistence").await;
        info.lines().find(|line| line.starts_with("rdb_changes")).unwrap().to_owned()
    };
    let before = changes().await;
    assert_eq!(shard.mark(1).await, 0);
    assert_ne!(changes().await, before);

    replica.freeze();
    shard.relay(1, 1, 2).await;
    shard.emit(&low.grant, EntryId::ZERO, outputs(1, records(1))).await.unwrap();
    let waiting = |claim| Outputs { min_replicas, ..outputs(claim, records(1)) };
    let (commit, update) = (
        stage_commit(&low.grant, EntryId::ZERO, waiting(2)),
        UpdateHeld { outputs: Some(waiting(1)), ..high.request([]) },
    );
    let (read, claim) = (
        UpdateSource { min_replicas, ..shard.outbox() },
        UpdateSource { min_replicas, ..shard.import(1, true) },
    );
    let own = async || rsc_shard::Shards::new(connect(&server.url(), Duration::from_secs(60)).await);
    let other = Relay { min_replicas, ..shard.relay_of(2, 1, 2) };
    let errors = tokio::join!(
        async { own().await.relay(&query).await.unwrap_err() },
        async { own().await.relay(&other).await.unwrap_err() },
        async { own().await.commit(&commit).await.unwrap_err() },
        async { own().await.update_held(&update).await.unwrap_err() },
        async { own().await.update_source(&read).await.unwrap_err() },
        async { own().await.update_source(&claim).await.unwrap_err() },
    );
    for error in <[_; 6]>::from(errors) {
        assert!(error.kind() == ErrorKind::NotReplicated && error.may_have_run(), "{error}");
    }
    replica.thaw();
    let state = eventually_ok("the replica", async || shard.shards.update_source(&read).await).await;
    assert_eq!(state.unwrap().last.number, 3);
    assert_eq!(replica.call::<String>(&["HGET", &shard.guard(), "outputs:11"]).await.unwrap(), "3 out");
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_not_sent_again() {
    let server = Redis::builder().proxied().start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    let grant = shard.claim_epoch(30).await;
    shard.emit(&grant, EntryId::ZERO, outputs(1, records(1))).await.unwrap();
    let _fault = server.proxy().drop_reply_to("lost");
    let commit = stage_commit(&grant, EntryId::ZERO, outputs(2, vec![Record::new("lost")]));
    let error = shard.shards.commit(&commit).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Disconnected, true));
    assert_eq!(shard.group().await.outputs, Some(2));
}
