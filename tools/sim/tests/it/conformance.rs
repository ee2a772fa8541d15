//! Runs the same requests on the model of a shard and on the real scripts in a real Redis.
//!
//! Every answer must be equal, and so must the shard's description after each request. Redis goes first, and the
//! model is then told Redis's clock, so that both give out the same ids.
//!
//! The scripts cache what they learn from large entries, as most batches are. So in half of the seeds, some records are
//! padded on their way to Redis, which must change no answer but the size hint. Half of the seeds have slices and held keys,
//! and half have named sources.

use std::collections::BTreeSet;
use std::time::Duration;

use rsc_model::Shard;
use rsc_protocol::shard::*;
use rsc_protocol::{KeyHash, StreamFormat};
use rsc_redis::{ConnectionKind, Options, Redis, cmd};
use rsc_shard::Shards;

use self::answers::{all_held, both};
use crate::requests::{Request, Requests};

mod answers;

const SEEDS: u64 = 96;
/// Seeds with named sources make half as many again.
const REQUESTS: usize = 250;

/// Each request, with a piece of each kind of answer that it must have got.
#[rustfmt::skip]
const KINDS: &[(&str, &[&str])] = &[
    ("Sync", &["found: None", "found: Some", "Stale", "Occupied", "gate: Sealed", "Diverged", "partial: Some"]),
    ("Inspect", &["first_new: Some", "first_new: None", "partial: None", "Missing", "has_batches: true", "slices: [S", "has_keyless: true", "producers: 2", "outputs: Some(0)", "outputs: Some(3)"]),
    ("Verify", &["loss: None", "Some(Watermark)", "Producer", "Reader"]),
    ("Check", &["Intact", "Lost", "NoGuard"]),
    ("Trim", &["0", "2"]),
    ("Delete", &["Done", "NotEmpty", "Stale"]),
    ("Append", &["Stored", "Sealed", "StaleGeneration", "NotOpen", "Full", "Voided", "Late", "Gap", "NoGuard", "Gone"]),
    ("Claim", &["orphans: true", "seen_intact: false", "rolled_back: true", "announced: Some", "missed: 1", "ahead: [(", "held: [H", "is_urged: true", "updates: 2", "passed: 1", "outboxes: [\"out", "Fenced", "NoGuard", "Gone"]),
    ("Fetch", &["Entry {", "cut: Some", "truncated: true", "size_hint: Some", "batch_records: 3", "Fenced", "Unclaimed", "NoGuard", "Gone"]),
    ("StoreDeadLetter", &["Stored", "Settled", "Missing", "Fenced", "Unclaimed"]),
    ("Skip", &["Stored", "Settled", "Missing", "Gone"]),
    ("UpdateHeld", &["added: 2", "records: [H", "held: None", "is_delayed: true", "outboxed: [O", "at a final cut", "with pending entries", "Fenced", "Unclaimed", "NoGuard"]),
    ("Redrive", &["Stored", "Stale", "NoGuard"]),
    ("ManageHeld", &["was_held: false", "letters: [0-0]", "letters: [0-0, ", "left: 2", "Gone"]),
    ("HeldKeys", &["], true)", "error: \"a b"]),
    ("MoveHeld", &["Ok", "Fenced", "NoGuard", "shard: ShardIndex(0)", "due_in: 3600s"]),
    ("UpdateAttempts", &["suspects_through: Some", "counts: [(", "Fenced"]),
    ("Commit", &["missed: 0", "missed: 1", "}, Outboxed", "with pending entries", "with slices", "Fenced", "Unclaimed", "NoGuard", "Gone"]),
    ("Relay", &["Stored", "Open", "Sealed", "StaleGeneration", "NotOpen", "Full", "Fenced", "NoGuard", "Gone", "}, Mark", "Open, marks: [Mark { number: 1844674407", "Open, marks: [Mark { number: 9007199254"]),
    ("UpdateSource", &["holder: 3", "first: 7", "floor: Mark { number: 1844674407", "route: Some", "batches: [O", "}, OutboxBatch", "holder: 0, first: 0, floor: Mark { number: 3", "Fenced", "NoGuard", "Gone"]),
    ("Producers", &["is_closed: true", "}, ProducerDetail"]),
    ("ForgetProducer", &["true", "false"]),
];

/// What must have been compared on a shard that held a batch.
const PACKED_KINDS: &[&str] = &[
    "change to plain",
    "change to packed",
    "fetch from inside a batch",
    "commit inside a batch",
    "seek inside a batch",
    "dead letter inside a batch",
    "skip inside a batch",
    "trim",
    "drop-oldest",
    "push-back",
    "missed records",
    "rollback",
    "lost guard",
    "lost stream",
    "XREADGROUP",
    "relay",
];

/// Which of [`PACKED_KINDS`] a request was, given its answer and the shard after it.
fn packed_kind(request: &Request, answer: &str, model: &Shard, was: StreamFormat) -> Option<&'static str> {
    let inside = |id| model.is_inside_batch(id);
    let seeks_inside = |group: &GroupSpec| matches!(group.reset, Some((_, Reset::After(id))) if inside(id));
    let (is_ok, is_stored) = (
        answer.trim_start_matches('(').starts_with("Ok") || answer.starts_with("Done"),
        answer.contains("Stored"),
    );
    Some(match request {
        Request::Sync(spec) if is_ok && spec.format != was && was == StreamFormat::Packed => {
            "change to plain"
        }
        Request::Sync(spec) if is_ok && spec.format != was => "change to packed",
        Request::Sync(spec) if is_ok && spec.groups.iter().any(seeks_inside) => "seek inside a batch",
        Request::Fetch(fetch) if answer.contains("Entry {") && inside(fetch.after) => {
            "fetch from inside a batch"
        }
        Request::Commit(commit) if is_ok && inside(commit.through) => "commit inside a batch",
        Request::StoreDeadLetter(letter) if is_stored && inside(letter.id) => "dead letter inside a batch",
        Request::Skip(skip) if is_stored && inside(skip.id) => "skip inside a batch",
        Request::Trim(_) if answer != "0" => "trim",
        Request::Append(_) if !model.effects.dropped.is_empty() => "drop-oldest",
        Request::Append(_) if answer.contains("Full") => "push-back",
        Request::Claim(_) if is_ok && !answer.contains("missed: 0") => "missed records",
        Request::Relay(_) if is_stored => "relay",
        Request::RollBack => "rollback",
        Request::DelGuard => "lost guard",
        Request::DelStream => "lost stream",
        Request::Xreadgroup(..) if answer == "Some(false)" => "XREADGROUP",
        _ => return None,
    })
}

#[tokio::test]
async fn the_model_answers_as_the_scripts_do() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let mut options = Options::default();
    options.timeout = Duration::from_secs(60);
    let real = Shards::new(Redis::connect_with(&server.url(), options).await.unwrap());
    let mut unseen: BTreeSet<_> =
        KINDS.iter().flat_map(|(request, answers)| answers.iter().map(move |it| (*request, *it))).collect();
    let mut unseen_packed = BTreeSet::from_iter(PACKED_KINDS.iter().copied());
    let seeds = std::env::var("RSC_CONFORMANCE_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        real.redis().command(ConnectionKind::Control, "", &cmd("FLUSHALL")).await.unwrap();
        let (mut model, mut requests, mut history) = (Shard::default(), Requests::new(seed), String::new());
        let (mut neighbour, mut saved, pads) = (Shard::default(), Default::default(), seed % 2 == 1);
        for _ in 0..REQUESTS + requests.sources.as_ref().map_or(0, |_| REQUESTS / 2) {
            let had_batches = requests.view.as_ref().is_some_and(|view| view.has_batches);
            let (format, request) = (requests.spec.format, requests.next());
            let (expected, got) = Box::pin(both(
                &real,
                (&mut model, &mut neighbour, &mut saved),
                &mut requests,
                &request,
                pads,
            ))
            .await;
            if let Some(kind) = packed_kind(&request, &got, &model, format).filter(|_| had_batches) {
                unseen_packed.remove(kind);
            }
            let asked = format!("{request:?}");
            history += &format!("{asked}\n    -> {expected}\n");
            assert!(expected == got, "{history}seed {seed}: the model differs from Redis on {asked}: {got}");
            unseen.retain(|(request, answer)| !(asked.starts_with(request) && got.contains(answer)));

            let shard = &requests.spec.shard;
            let (expected, got) = (real.inspect(shard).await.unwrap(), model.inspect(shard));
            assert_eq!(expected, got, "{history}seed {seed}: the model differs from Redis after {asked}");
            if requests.by_key {
                let (expected, got) = all_held(&real, &model, &requests.spec).await;
                assert!(expected == got, "{history}seed {seed}: Redis holds {expected}\nand the model {got}");
                requests.entries = model.entries().map(|entry| (**entry).clone()).collect();
                let held = requests.spec.groups.iter().flat_map(|group| model.held_records(&group.name));
                requests.held =
                    held.map(|it| (KeyHash::of(it.entry.record.key.as_deref()), it.id())).collect();
            }
            requests.view = if let Inspected::Found(view) = got { Some(view) } else { None };
            requests.ids.extend(std::mem::take(&mut model.effects).added.iter().map(|entry| entry.id));
        }
    }
    assert!(unseen.is_empty(), "never compared: {unseen:?}");
    assert!(unseen_packed.is_empty(), "never compared with a batch in the shard: {unseen_packed:?}");
}
