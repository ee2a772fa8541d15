//! Runs the same requests on the model of a shard and on the real scripts in a real Redis.
//!
//! Every answer must be equal, and so must the shard's description after each request. Redis goes first, and the
//! model is then told Redis's clock, so that both give out the same ids.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use rsc_model::Shard;
use rsc_protocol::shard::*;
use rsc_protocol::{EntryId, Record};
use rsc_redis::{ConnectionKind, Options, Redis, Value, cmd};
use rsc_shard::Shards;

use crate::requests::{Request, Requests};

const SEEDS: u64 = 40;
const REQUESTS: usize = 250;
const LINK: ConnectionId = ConnectionId(0);

/// Each request, with a piece of each kind of answer that it must have got.
#[rustfmt::skip]
const KINDS: &[(&str, &[&str])] = &[
    ("Sync", &["found: None", "found: Some", "Stale", "Occupied", "gate: Sealed", "Diverged", "partial: Some"]),
    ("Inspect", &["first_new: Some", "first_new: None", "partial: None", "Missing"]),
    ("Verify", &["loss: None", "Some(Watermark)", "Producer", "Reader"]),
    ("Check", &["Intact", "Lost", "NoGuard"]),
    ("Trim", &["0", "2"]),
    ("Delete", &["Done", "NotEmpty", "Stale"]),
    ("Append", &["Stored", "Sealed", "StaleGeneration", "NotOpen", "Full", "Voided", "Late", "Gap", "NoGuard", "Gone"]),
    ("Claim", &["orphans: true", "seen_intact: false", "rolled_back: true", "announced: Some", "missed: 1", "Fenced", "NoGuard", "Gone"]),
    ("Fetch", &["Entry {", "cut: Some", "truncated: true", "size_hint: Some", "Fenced", "Unclaimed", "NoGuard", "Gone"]),
    ("StoreDeadLetter", &["Stored", "Settled", "Missing", "Fenced", "Unclaimed"]),
    ("Skip", &["Stored", "Settled", "Missing", "Gone"]),
    ("UpdateAttempts", &["suspects_through: Some", "counts: [(", "Fenced"]),
    ("Commit", &["missed: 0", "missed: 1", "Fenced", "Unclaimed", "NoGuard", "Gone"]),
];

#[tokio::test]
async fn the_model_answers_as_the_scripts_do() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let mut options = Options::default();
    options.timeout = Duration::from_secs(60);
    let real = Shards::new(Redis::connect_with(&server.url(), options).await.unwrap());
    let mut unseen: BTreeSet<_> =
        KINDS.iter().flat_map(|(request, answers)| answers.iter().map(move |it| (*request, *it))).collect();
    for seed in 0..SEEDS {
        let (mut model, mut requests, mut history) = (Shard::default(), Requests::new(seed), String::new());
        for _ in 0..REQUESTS {
            let request = requests.next();
            let (expected, got) = both(&real, &mut model, &mut requests, &request).await;
            let asked = format!("{request:?}");
            history += &format!("{asked}\n    -> {expected}\n");
            assert!(expected == got, "{history}seed {seed}: the model differs from Redis on {asked}: {got}");
            unseen.retain(|(request, answer)| !(asked.starts_with(request) && got.contains(answer)));

            let shard = &requests.spec.shard;
            let (expected, got) = (real.inspect(shard).await.unwrap(), model.inspect(shard));
            assert_eq!(expected, got, "{history}seed {seed}: the model differs from Redis after {asked}");
            requests.view = if let Inspected::Found(view) = got { Some(view) } else { None };
            requests.ids.extend(std::mem::take(&mut model.effects).added.iter().map(|entry| entry.id));
        }
    }
    assert!(unseen.is_empty(), "never compared: {unseen:?}");
}

/// Redis's answer and the model's.
async fn both(
    real: &Shards,
    model: &mut Shard,
    requests: &mut Requests,
    request: &Request,
) -> (String, String) {
    fn pair<T: std::fmt::Debug>(real: T, model: T) -> (String, String) {
        (format!("{real:?}"), format!("{model:?}"))
    }
    let nameless = |outcome| {
        if let DeadLetterOutcome::Stored(_) = outcome {
            DeadLetterOutcome::Stored(EntryId::ZERO)
        } else {
            outcome
        }
    };
    let key = requests.spec.shard.key.clone();
    let raw = async |line: String| {
        let mut words = line.split(' ');
        let command = cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>()).take();
        real.redis().command(ConnectionKind::Control, key.as_str(), &command).await
    };
    match request {
        Request::Sync(spec) => pair(real.sync(spec).await.unwrap(), model.sync(spec)),
        Request::Inspect(inspect) => {
            let answer = real.inspect_counting(inspect, tokio::time::Instant::now()).await;
            pair(answer.unwrap(), model.inspect_for(inspect))
        }
        Request::Verify(verify) => {
            let mut answer = real.verify(verify).await.unwrap();
            if let Some(Verified {
                loss: Some(Evidence::Producer { age_ms } | Evidence::Reader { age_ms }),
                ..
            }) = &mut answer
            {
                *age_ms = 0;
            }
            pair(answer, model.verify(0, verify))
        }
        Request::Check(check) => pair(real.check_write(check).await.unwrap(), model.check_write(check)),
        Request::Delete(delete) => pair(real.delete(delete).await.unwrap(), model.delete(delete)),
        Request::Commit(commit) => pair(real.commit(commit).await.unwrap(), model.commit(commit)),
        Request::StoreDeadLetter(letter) => {
            pair(real.store_dead_letter(letter).await.unwrap().map(nameless), model.store_dead_letter(letter))
        }
        Request::Skip(skip) => pair(real.skip(skip).await.unwrap().map(nameless), model.skip(skip)),
        Request::UpdateAttempts(update) => {
            pair(real.update_attempts(update).await.unwrap(), model.update_attempts(update))
        }
        Request::Trim(trim) => {
            let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
            pair(real.trim(trim).await.unwrap().removed, model.trim(now_ms, trim))
        }
        Request::Append(append) => {
            let answer = real.append(append).await.unwrap();
            if let Some((id, sequence)) = requests.producers.iter_mut().find(|(id, _)| *id == append.producer)
            {
                match answer {
                    Appended::Stored { .. } | Appended::Refused(_) => *sequence = append.sequence,
                    Appended::Gap => (id.0, *sequence) = (id.0 + 3, 0),
                    _ => {}
                }
            }
            pair(
                answer,
                model.append(if let Appended::Stored { first } = answer { first.ms } else { 0 }, append),
            )
        }
        Request::Claim(claim) => {
            let answer = real.claim(claim).await.unwrap().map(|it| Claimed { connection: LINK, ..it });
            pair(answer, model.claim(LINK, claim))
        }
        Request::Fetch(fetch) => {
            let answer = real.fetch(fetch).await.unwrap().map(|it| Fetched { connection: LINK, ..it });
            pair(answer, model.fetch(LINK, fetch, model.xread(fetch)))
        }
        Request::Xadd => {
            let id: Option<String> =
                raw(format!("XADD {key} NOMKSTREAM * payload x")).await.unwrap().decode().unwrap();
            let id: Option<EntryId> = id.map(|id| id.parse().unwrap());
            pair(id, model.xadd(id.map_or(0, |id| id.ms), Record::new("x")))
        }
        Request::Xreadgroup(group, count) => {
            let name = format!("reads-{count}");
            let reply = raw(format!("XREADGROUP GROUP {group} {name} COUNT {count} STREAMS {key} >")).await;
            let entries = model.xreadgroup(group, &name, *count);
            // Which entries they were shows in the description: the position, and what is pending.
            pair(reply.ok().map(|reply| reply.value == Value::Nil), entries.map(|entries| entries.is_empty()))
        }
        Request::Xack(group, id) => pair(
            raw(format!("XACK {key} {group} {id}")).await.unwrap().decode().unwrap(),
            model.xack(group, *id),
        ),
        Request::DelStream => {
            raw(format!("DEL {key}")).await.unwrap();
            model.del_stream();
            pair((), ())
        }
        Request::Flush => {
            raw("FLUSHALL".into()).await.unwrap();
            *model = Shard::default();
            pair((), ())
        }
    }
}
