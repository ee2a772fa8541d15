//! Appends a producer's batch.

use std::sync::Arc;

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::{Append, Appended, Refusal};
use rsc_protocol::{EncodedRecord, KEY_FIELD, Record, Routable, StreamFormat};
use rsc_redis::{Error, ErrorKind, Script, ScriptCall};

use crate::keys::guard_key;
use crate::reply::parse;
use crate::scripts::{self, exact};
use crate::secret::Secret;
use crate::shards::{Shards, on_shard};
use crate::{batch, limits};

impl Shards {
    /// Stores a batch, all of it or none. After an error the sequence is undecided, even if this attempt
    /// did not run: repeat it or void it.
    pub async fn append(&self, append: &Append) -> Result<Appended, Error> {
        let records = on_shard(&append.shard.key, async { encode_records(&append.records) }).await?;
        let Append { generation, producer, sequence, previous, format, min_replicas, .. } = *append;
        let shard = append.shard.clone();
        self.append_encoded(&Append {
            shard,
            generation,
            producer,
            sequence,
            previous,
            records,
            format,
            min_replicas,
        })
        .await
    }

    /// [`Self::append`] for a caller that keeps its records encoded.
    pub async fn append_encoded(&self, append: &Append<EncodedRecord>) -> Result<Appended, Error> {
        on_shard(&append.shard.key, async {
            let bytes = validate(append)?;
            let notified = self.notified(append, bytes);
            let packed = match encode_packed(append, &notified)? {
                Some(call) => Some(self.run_append(&call, append).await?),
                None => None,
            };
            let (answer, replicated) = match packed.filter(|(answer, _)| answer != "not-packed") {
                Some(stored) => stored,
                None => self.run_append(&encode_plain(append, bytes, &notified)?, append).await?,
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

    /// The last argument of `sequence.lua`.
    fn notified(&self, append: &Append<EncodedRecord>, bytes: usize) -> Vec<u8> {
        if !(1..=NOTIFIED_RECORDS).contains(&append.records.len()) || bytes > NOTIFIED_BYTES {
            return Vec::new();
        }
        match self.secrets.get(&append.shard.key) {
            // Uncompressed, so that its length says nothing of what it holds.
            Some(secret) => batch::encode_uncompressed(&append.records)
                .and_then(|batch| secret.seal(append.producer, append.sequence, batch))
                .unwrap_or_default(),
            None => format!("?{}", Secret::generate()).into_bytes(),
        }
    }

    /// The script's answer, and whether the replicas have it.
    async fn run_append(
        &self,
        call: &ScriptCall<'_>,
        append: &Append<EncodedRecord>,
    ) -> Result<(String, Result<(), Error>), Error> {
        let (reply, replicated) = self.redis.run_replicated(call, append.min_replicas).await?;
        let answer: String = reply.decode()?;
        let Some((first, secret)) = answer.split_once(' ') else { return Ok((answer, replicated)) };
        self.secrets.set(&append.shard.key, Secret::parse(secret, self.redis.database()));
        Ok((first.into(), replicated))
    }
}

/// The names and values of a record's entry.
pub(crate) fn entry_fields(record: &Record) -> impl Iterator<Item = (&[u8], &[u8])> {
    let key = record.key.iter().map(|key| (KEY_FIELD.as_bytes(), &key[..]));
    key.chain(record.fields.iter().map(|(name, value)| (&name[..], &value[..])))
}

/// Checks everything that could fail an `XADD`, since a script cannot undo the earlier ones.
fn encode_records(records: &[Record]) -> Result<Arc<[EncodedRecord]>, Error> {
    let encode = |(index, record): (usize, &Record)| {
        EncodedRecord::redriven(record).map_err(|problem| {
            Error::new(ErrorKind::Invalid, format_args!("record {index} of the batch: {problem}"))
        })
    };
    records.iter().enumerate().map(encode).collect()
}

/// Returns the size of its records.
fn validate(append: &Append<EncodedRecord>) -> Result<usize, Error> {
    let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
    let size: usize = append.records.iter().map(Routable::size).sum();
    let bytes = size + append.records.len() * KEY_FIELD.len();
    if bytes > limits::BATCH_BYTES {
        return Err(invalid(format!("the batch has {bytes} bytes and the limit is {}", limits::BATCH_BYTES)));
    }
    if append.sequence == 0 {
        return Err(invalid("sequences start at 1".into()));
    }
    Ok(size)
}

/// Begins a call with the arguments of `sequence.lua`, and room for `args` more with `bytes` in all.
fn begin(
    script: &'static Script,
    append: &Append<EncodedRecord>,
    args: usize,
    bytes: usize,
) -> Result<ScriptCall<'static>, Error> {
    let key = &append.shard.key;
    let mut call = script.call_with_capacity(&[key.as_str(), &guard_key(key)], args + 9, bytes + 160);
    call.arg(exact(append.shard.incarnation.0)?).arg(exact(append.generation.0)?);
    call.arg(format!("producer:{}", append.producer)).arg(exact(append.sequence)?);
    call.arg(append.previous.map(|id| id.to_string()).unwrap_or_default());
    Ok(call)
}

fn encode_packed(
    append: &Append<EncodedRecord>,
    notified: &[u8],
) -> Result<Option<ScriptCall<'static>>, Error> {
    let packs = append.format == StreamFormat::Packed;
    let Some(batch) = packs.then(|| batch::pack(&append.records)).flatten() else { return Ok(None) };
    let mut call = begin(&scripts::APPEND_PACKED, append, 3, batch.len() + notified.len())?;
    call.arg(append.records.len()).arg(&batch[..]).arg(notified);
    Ok(Some(call))
}

fn encode_plain(
    append: &Append<EncodedRecord>,
    bytes: usize,
    notified: &[u8],
) -> Result<ScriptCall<'static>, Error> {
    let args: usize = append.records.iter().map(|record| record.width() + 1).sum();
    let mut call = begin(&scripts::APPEND, append, args + 2, bytes + KEY_FIELD.len() + notified.len())?;
    // Each argument costs Redis a Lua string, so records with the same field names send them once.
    for group in append.records.chunk_by(EncodedRecord::has_names_of) {
        call.arg(group.len()).arg(group[0].entry_names().count());
        for name in group[0].entry_names() {
            call.arg(name);
        }
        for value in group.iter().flat_map(EncodedRecord::entry_values) {
            call.arg(value);
        }
    }
    if let Some(largest) = append.records.iter().map(Routable::size).max() {
        call.arg(largest + KEY_FIELD.len());
    }
    call.arg(notified);
    Ok(call)
}
