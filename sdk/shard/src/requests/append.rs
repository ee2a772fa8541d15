//! Appends a producer's batch.

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::{Append, Appended, Refusal};
use rsc_protocol::{KEY_FIELD, Record, StreamFormat};
use rsc_redis::{Error, ErrorKind, Script, ScriptCall};

use crate::keys::guard_key;
use crate::reply::parse;
use crate::scripts::{self, exact};
use crate::shards::{Shards, on_shard};
use crate::{batch, limits};

impl Shards {
    /// Stores a batch, all of it or none. After an error the sequence is undecided, even if this attempt
    /// did not run: repeat it or void it.
    pub async fn append(&self, append: &Append) -> Result<Appended, Error> {
        on_shard(&append.shard.key, async {
            validate(append)?;
            let notified_in = is_small(append).then(|| self.redis.database());
            let packed = match encode_packed(append, notified_in)? {
                Some(call) => Some(self.run_append(&call, append).await?),
                None => None,
            };
            let (answer, replicated) = match packed.filter(|(answer, _)| answer != "not-packed") {
                Some(stored) => stored,
                None => self.run_append(&encode_plain(append, notified_in)?, append).await?,
            };
            let decision = match answer.as_str() {
                "late" => return Ok(Appended::Late),
                "gap" => Appended::Gap,
                "no-guard" => return Ok(Appended::NoGuard),
                "gone" => return Ok(Appended::Gone),
                "sealed" => Appended::Refused(Refusal::Sealed),
                "stale-generation" => Appended::Refused(Refusal::StaleGeneration),
                "not-open" => Appended::Refused(Refusal::NotOpen),
                "full" => Appended::Refused(Refusal::Full),
                "out-of-memory" => Appended::Refused(Refusal::OutOfMemory),
                "voided" => Appended::Refused(Refusal::Voided),
                id => Appended::Stored { first: parse(id)? },
            };
            replicated.map(|()| decision)
        })
        .await
    }

    /// The script's answer, and whether the replicas have it.
    async fn run_append(
        &self,
        call: &ScriptCall<'_>,
        append: &Append,
    ) -> Result<(String, Result<(), Error>), Error> {
        let (reply, replicated) = self.redis.run_replicated(call, append.min_replicas).await?;
        Ok((reply.decode()?, replicated))
    }
}

/// The names and values of a record's entry.
pub(super) fn entry_fields(record: &Record) -> impl Iterator<Item = (&[u8], &[u8])> {
    let key = record.key.iter().map(|key| (KEY_FIELD.as_bytes(), &key[..]));
    key.chain(record.fields.iter().map(|(name, value)| (&name[..], &value[..])))
}

fn names(record: &Record) -> impl Iterator<Item = &[u8]> {
    entry_fields(record).map(|(name, _)| name)
}

/// Checks everything that could fail an `XADD`, since a script cannot undo the earlier ones.
fn validate(append: &Append) -> Result<(), Error> {
    let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
    let mut bytes = 0;
    for (index, record) in append.records.iter().enumerate() {
        record
            .validate_redriven()
            .map_err(|problem| invalid(format!("record {index} of the batch: {problem}")))?;
        bytes += record.size() + KEY_FIELD.len();
    }
    if bytes > limits::BATCH_BYTES {
        return Err(invalid(format!("the batch has {bytes} bytes and the limit is {}", limits::BATCH_BYTES)));
    }
    if append.sequence == 0 {
        return Err(invalid("sequences start at 1".into()));
    }
    Ok(())
}

/// Begins a call with the arguments of `sequence.lua`, and room for `args` more with `bytes` in all.
fn begin(
    script: &'static Script,
    append: &Append,
    args: usize,
    bytes: usize,
) -> Result<ScriptCall<'static>, Error> {
    let key = &append.shard.key;
    let mut call = script.call_with_capacity(&[key.as_str(), &guard_key(key)], args + 8, bytes + 128);
    call.arg(exact(append.shard.incarnation.0)?).arg(exact(append.generation.0)?);
    call.arg(format!("producer:{}", append.producer)).arg(exact(append.sequence)?);
    Ok(call)
}

/// Whether its records go with the notification.
fn is_small(append: &Append) -> bool {
    append.records.len() <= NOTIFIED_RECORDS
        && append.records.iter().map(Record::size).sum::<usize>() <= NOTIFIED_BYTES
}

/// `notified_in` is the database, if the records go with the notification.
fn encode_packed(append: &Append, notified_in: Option<i64>) -> Result<Option<ScriptCall<'static>>, Error> {
    let packs = append.format == StreamFormat::Packed;
    let Some(batch) = packs.then(|| batch::pack(&append.records)).flatten() else { return Ok(None) };
    let mut call = begin(&scripts::APPEND_PACKED, append, 3, batch.len())?;
    call.arg(append.records.len()).arg(&batch[..]).arg(scripts::text_or_empty(notified_in));
    Ok(Some(call))
}

fn encode_plain(append: &Append, notified_in: Option<i64>) -> Result<ScriptCall<'static>, Error> {
    let (mut args, mut bytes, mut largest) = (0, 0, 0);
    for record in append.records.iter() {
        let size = record.size() + KEY_FIELD.len();
        (args, bytes, largest) = (args + record.fields.len() + 1, bytes + size, size.max(largest));
    }
    let notified = notified_in
        .and_then(|database| {
            Some([format!("{database} ").into_bytes(), batch::encode_uncompressed(&append.records)?].concat())
        })
        .unwrap_or_default();
    let mut call = begin(&scripts::APPEND, append, args + 1, bytes + notified.len())?;
    // Each argument costs Redis a Lua string, so records with the same field names send them once.
    for group in append.records.chunk_by(|a, b| names(a).eq(names(b))) {
        call.arg(group.len()).arg(names(&group[0]).count());
        for name in names(&group[0]) {
            call.arg(name);
        }
        for (_, value) in group.iter().flat_map(entry_fields) {
            call.arg(value);
        }
    }
    if !append.records.is_empty() {
        call.arg(&notified[..]);
    }
    call.arg(largest);
    Ok(call)
}
