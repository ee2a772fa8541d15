//! Runs one request on Redis and on the model, and takes out of their answers what may differ, such as times and padding.

use std::time::{Duration, SystemTime};

use rsc_model::Shard;
use rsc_protocol::shard::*;
use rsc_protocol::{EntryId, KeyHash, Record};
use rsc_redis::{ConnectionKind, Value, cmd};
use rsc_shard::{Shards, guard_key, held_key};

use crate::requests::{HOUR, Request, Requests, neighbour_key};

/// Above the size from which the scripts cache.
const PADDING_BYTES: usize = 9000;
const LINK: ConnectionId = ConnectionId(0);

/// Adds a field that does not compress to one record in three.
fn padded(append: &Append) -> Append {
    let mut rng = fastrand::Rng::with_seed(append.sequence);
    let pad = |mut record: Record| {
        if rng.u8(..3) == 0 {
            let mut padding = vec![0; PADDING_BYTES];
            rng.fill(&mut padding);
            record.fields.push(("padding".into(), padding.into()));
        }
        record
    };
    Append { records: append.records.iter().cloned().map(pad).collect(), ..append.clone() }
}

fn unpadded(mut record: Record) -> Record {
    record.fields.retain(|(name, _)| name != "padding");
    record
}

/// The answer to a dead letter, with the letter's record in place of its id.
async fn with_record(
    real: &Shards,
    of: &GroupRef,
    answer: Result<DeadLetterOutcome, Denied>,
) -> (Result<DeadLetterOutcome, Denied>, Option<Record>) {
    let Ok(DeadLetterOutcome::Stored(id)) = answer else { return (answer, None) };
    let letter = real.open_letter(of, id).await.unwrap().unwrap();
    (Ok(DeadLetterOutcome::Stored(EntryId::ZERO)), letter.record.map(unpadded))
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Rounds away the time since a delay was set.
fn round_delay(held: &mut HeldKey) {
    held.retry.due_in = HOUR * (held.retry.due_in + HOUR / 2).div_duration_f64(HOUR) as u32;
}

fn without_time((mut keys, more): (Vec<HeldKeyDetail>, bool)) -> (Vec<HeldKeyDetail>, bool) {
    for key in &mut keys {
        round_delay(&mut key.held);
        key.age = Duration::ZERO;
    }
    (keys, more)
}

/// The held keys of a shard's groups in Redis and in the model, with the ids of their records.
pub(super) async fn all_held(real: &Shards, model: &Shard, spec: &ShardSpec) -> (String, String) {
    let (mut expected, mut got) = (String::new(), String::new());
    let view = if let Inspected::Found(view) = model.inspect(&spec.shard) { view.groups } else { Vec::new() };
    for GroupView { name, incarnation, .. } in view {
        let of = GroupRef { shard: spec.shard.clone(), group: name, incarnation };
        let (keys, ids) = tokio::try_join!(real.held_keys(&of, None, 100), real.held_ids(&of, None)).unwrap();
        expected +=
            &format!("{:?}", (without_time(keys), Vec::from_iter(ids.0.into_iter().map(|(_, id)| id))));
        let ids = Vec::from_iter(model.held_records(&of.group).map(HeldRecord::id));
        got += &format!("{:?}", (without_time(model.held_keys(now_ms(), &of, None, 100)), ids));
    }
    (expected, got)
}

/// A whole move in the model, in pages that split queues, with every step made twice.
fn move_in_model(source: &mut Shard, target: &mut Shard, request: &MoveHeld) -> Result<(), Denied> {
    while let Some(page) = source.read_move(now_ms(), request, 2)? {
        target.copy_moved(now_ms(), request, &page)?;
        source.remove_moved(request, &page)?;
        // A repeat reports lost records again.
        if !page.is_empty() {
            target.copy_moved(now_ms(), request, &page)?;
            source.remove_moved(request, &page)?;
        }
    }
    Ok(())
}

/// Redis's answer and the model's.
pub(super) async fn both(
    real: &Shards,
    (model, neighbour, saved): (&mut Shard, &mut Shard, &mut (Shard, Shard)),
    requests: &mut Requests,
    request: &Request,
    pads: bool,
) -> (String, String) {
    fn pair<T: std::fmt::Debug>(real: T, model: T) -> (String, String) {
        (format!("{real:?}"), format!("{model:?}"))
    }
    let as_letter = |answer: Result<DeadLetterOutcome, Denied>, model: &Shard, id| {
        let stored =
            model.entries().find(|it| it.id == id && matches!(answer, Ok(DeadLetterOutcome::Stored(_))));
        (answer, stored.map(|entry| entry.record.clone()))
    };
    let key = requests.spec.shard.key.clone();
    let raw = async |line: String| {
        let mut words = line.split(' ');
        let command = cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>()).take();
        real.redis().command(ConnectionKind::Control, key.as_str(), &command).await
    };
    let for_each_key = async |act: &str| {
        let script = format!("for _, key in ipairs(redis.call('KEYS', '*')) do {act} end");
        let command = cmd("EVAL").arg(script).arg(1).arg(key.as_str()).take();
        real.redis().command(ConnectionKind::Control, key.as_str(), &command).await.unwrap();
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
        Request::Commit(commit) => {
            let answer = real.commit(commit).await.unwrap();
            let notes = requests.note_outputs(
                &commit.grant,
                commit.outputs.as_ref(),
                answer.as_ref().map(|it| &it.outboxed),
            );
            pair((answer, notes), (model.commit(commit), notes))
        }
        Request::Relay(relay) => {
            let answer = real.relay(relay).await.unwrap();
            requests.note_marks(relay, &answer);
            let now_ms = match real.inspect(&relay.shard).await.unwrap() {
                Inspected::Found(view) => view.last.ms,
                Inspected::Missing => 0,
            };
            pair(answer, model.relay(now_ms, relay))
        }
        Request::UpdateSource(update) => {
            let answer = real.update_source(update).await.unwrap();
            answer.iter().for_each(|state| requests.note_source(update, state));
            pair(answer, model.update_source(0, update))
        }
        Request::Producers(shard) => {
            let mut answer = real.producers(shard).await.unwrap();
            answer.iter_mut().for_each(|producer| producer.idle = Duration::ZERO);
            pair(answer, model.producers(0, shard))
        }
        Request::ForgetProducer(shard, name) => {
            pair(real.forget_producer(shard, name).await.unwrap(), model.forget_producer(shard, name))
        }
        Request::StoreDeadLetter(letter) => {
            let Grant { shard, group, group_incarnation: incarnation, .. } = letter.grant.clone();
            let answer = real.store_dead_letter(letter).await.unwrap();
            let answer = with_record(real, &GroupRef { shard, group, incarnation }, answer).await;
            let Some((key, shard)) = letter.held else {
                return pair(answer, as_letter(model.store_dead_letter(letter), model, letter.id));
            };
            let is_wanted = |held: &&HeldRecord| {
                held.id() == RecordId { shard, id: letter.id }
                    && KeyHash::of(held.entry.record.key.as_deref()) == key
            };
            let record =
                model.held_records(&letter.grant.group).find(is_wanted).map(|it| it.entry.record.clone());
            let outcome = model.store_dead_letter(letter);
            pair(answer, (outcome, record.filter(|_| !model.effects.given_up.is_empty())))
        }
        Request::Skip(skip) => {
            let answer = with_record(real, &skip.of, real.skip(skip).await.unwrap()).await;
            pair(answer, as_letter(model.skip(skip), model, skip.id))
        }
        Request::UpdateAttempts(update) => {
            pair(real.update_attempts(update).await.unwrap(), model.update_attempts(update))
        }
        Request::Trim(trim) => pair(real.trim(trim).await.unwrap().removed, model.trim(now_ms(), trim)),
        Request::Append(append) => {
            let answer = real.append(&if pads { padded(append) } else { append.clone() }).await.unwrap();
            if let Some((id, sequence, previous)) =
                requests.producers.iter_mut().find(|(id, ..)| *id == append.producer)
            {
                match answer {
                    Appended::Stored { first } => (*sequence, *previous) = (append.sequence, Some(first)),
                    Appended::Refused(_) => (*sequence, *previous) = (append.sequence, None),
                    Appended::Gap => (id.0, *sequence, *previous) = (id.0 + 3, 0, None),
                    _ => {}
                }
            }
            pair(
                answer,
                model.append(if let Appended::Stored { first } = answer { first.ms } else { 0 }, append),
            )
        }
        Request::Claim(claim) => {
            let comparable = |mut claimed: Claimed| {
                claimed.held.iter_mut().for_each(round_delay);
                Claimed { connection: LINK, ..claimed }
            };
            let answer = real.claim(claim).await.unwrap().map(comparable);
            requests.progress.extend(answer.iter().map(|claimed| (claim.grant.epoch, claimed.progress)));
            answer.iter().for_each(|_| requests.note_claim(claim));
            pair(answer, model.claim(now_ms(), LINK, claim).map(comparable))
        }
        Request::UpdateHeld(update) => {
            let comparable = |mut updated: HeldUpdated| {
                updated.keys.iter_mut().flat_map(|key| &mut key.held).for_each(round_delay);
                updated
            };
            let answer = real.update_held(update).await.unwrap().map(comparable);
            requests.progress.entry(update.grant.epoch).or_default().updates += u64::from(answer.is_ok());
            let outboxed = answer.as_ref().map(|it| &it.outboxed);
            let mut notes = requests.note_outputs(&update.grant, update.outputs.as_ref(), outboxed);
            if answer.is_err() {
                let outputs =
                    update.outputs.clone().map(|outputs| Outputs { batches: Vec::new(), ..outputs });
                if model.clone().update_held(0, &UpdateHeld { outputs, ..update.clone() }).is_ok() {
                    notes[0] = "at a final cut";
                }
            }
            pair((answer, notes), (model.update_held(now_ms(), update).map(comparable), notes))
        }
        Request::Redrive(redrive) => {
            let answer = real.redrive(redrive).await.unwrap();
            let now_ms = if let Ok(Redriven::Stored(id)) = answer { id.ms } else { 0 };
            pair(answer, model.redrive(now_ms, redrive))
        }
        Request::ManageHeld(manage) => {
            let mut answer = real.manage_held(manage).await.unwrap();
            let mut records = Vec::new();
            for id in answer.iter_mut().flat_map(|managed| &mut managed.letters) {
                let letter = real.open_letter(&manage.of, std::mem::take(id)).await.unwrap();
                records.extend(letter.unwrap().record);
            }
            let before = model.clone();
            let managed = model.manage_held(manage);
            let of_key = before.held_records(&manage.of.group).map(|held| held.entry.record.clone());
            let of_key = of_key.filter(|record| KeyHash::of(record.key.as_deref()) == manage.key);
            pair((answer, records), (managed, of_key.take(model.effects.given_up.len()).collect()))
        }
        Request::HeldKeys(of, after, count) => pair(
            without_time(real.held_keys(of, *after, *count).await.unwrap()),
            without_time(model.held_keys(now_ms(), of, *after, *count)),
        ),
        Request::MoveHeld(spec, request, is_repeated) => {
            let synced = pair(real.sync(spec).await.unwrap(), neighbour.sync(spec));
            assert_eq!(synced.0, synced.1);
            let from = &request.of.shard.key;
            let (source, target) =
                if *from == neighbour_key() { (&mut *neighbour, model) } else { (model, &mut *neighbour) };
            if *is_repeated {
                let keys = [from.to_string(), guard_key(from), held_key(from, request.of.incarnation)];
                for key in &keys {
                    raw(format!("COPY {key} copy:{key}")).await.unwrap();
                }
                let answer = real.move_held(request).await.unwrap();
                assert_eq!(answer, move_in_model(&mut source.clone(), target, request), "{request:?}");
                for key in &keys {
                    for line in
                        [format!("DEL {key}"), format!("COPY copy:{key} {key}"), format!("DEL copy:{key}")]
                    {
                        raw(line).await.unwrap();
                    }
                }
            }
            let (answer, moved) =
                (real.move_held(request).await.unwrap(), move_in_model(source, target, request));
            let (expected, got) = all_held(real, neighbour, spec).await;
            pair(
                (answer, expected, real.inspect(&spec.shard).await.unwrap()),
                (moved, got, neighbour.inspect(&spec.shard)),
            )
        }
        Request::DelHeld => {
            for_each_key("if key:find(KEYS[1] .. '}:held:', 1, true) then redis.call('DEL', key) end").await;
            model.del_held();
            pair((), ())
        }
        Request::Fetch(fetch) => {
            let comparable = |mut fetched: Fetched| {
                fetched.entries.iter_mut().for_each(|it| it.record = unpadded(it.record.clone()));
                Fetched { connection: LINK, size_hint: fetched.size_hint.filter(|_| !pads), ..fetched }
            };
            let answer = real.fetch(fetch).await.unwrap().map(comparable);
            pair(answer, model.fetch(LINK, fetch, model.xread(fetch)).map(comparable))
        }
        Request::Xadd => {
            let id: Option<String> =
                raw(format!("XADD {key} NOMKSTREAM * payload x")).await.unwrap().decode().unwrap();
            let id: Option<EntryId> = id.map(|id| id.parse().unwrap());
            pair(id, model.xadd(id.map_or(0, |id| id.ms), Record::new("x")))
        }
        Request::Xreadgroup(group, count) => {
            let name = format!("reads-{count}");
            // Not every version of Redis creates the consumer in a read that finds nothing.
            let _ = raw(format!("XGROUP CREATECONSUMER {key} {group} {name}")).await;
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
        Request::DelGuard => {
            let is_beside = "key:find('{' .. KEYS[1], 1, true) and not key:find(':held:')";
            for_each_key(&format!("if {is_beside} then redis.call('DEL', key) end")).await;
            model.del_guard();
            pair((), ())
        }
        Request::Save => {
            for line in ["SWAPDB 0 1", "FLUSHDB", "SWAPDB 0 1"] {
                raw(line.into()).await.unwrap();
            }
            for_each_key("redis.call('COPY', key, key, 'DB', 1)").await;
            *saved = (model.clone(), neighbour.clone());
            pair((), ())
        }
        Request::RollBack => {
            raw("SWAPDB 0 1".into()).await.unwrap();
            std::mem::swap(model, &mut saved.0);
            std::mem::swap(neighbour, &mut saved.1);
            pair((), ())
        }
        Request::Flush => {
            raw("FLUSHDB".into()).await.unwrap();
            (*model, *neighbour) = Default::default();
            pair((), ())
        }
    }
}
