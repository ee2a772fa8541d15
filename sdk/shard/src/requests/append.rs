//! Appends a producer's batch.

use rsc_protocol::limits::{NOTIFIED_BYTES, NOTIFIED_RECORDS};
use rsc_protocol::shard::{Append, Appended, Refusal};
use rsc_protocol::{KEY_FIELD, Record, StreamFormat};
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
        on_shard(&append.shard.key, async {
            let sizes = validate(append)?;
            let notified = self.notified(append, sizes);
            let packed = match encode_packed(append, &notified)? {
                Some(call) => Some(self.run_append(&call, append).await?),
                None => None,
            };
            let (answer, replicated) = match packed.filter(|(answer, _)| answer != "not-packed") {
                Some(stored) => stored,
                None => self.run_append(&encode_plain(append, sizes, &notified)?, append).await?,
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
    fn notified(&self, append: &Append, sizes: Sizes) -> Vec<u8> {
        if !(1..=NOTIFIED_RECORDS).contains(&append.records.len()) || sizes.bytes > NOTIFIED_BYTES {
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
        append: &Append,
    ) -> Result<(String, Result<(), Error>), Error> {
        let (reply, replicated) = self.redis.run_replicated(call, append.min_replicas).await?;
        let answer: String = reply.decode()?;
        let Some((first, secret)) = answer.split_once(' ') else { return Ok((answer, replicated)) };
        self.secrets.set(&append.shard.key, Secret::parse(secret, self.redis.database()));
        Ok((first.into(), replicated))
    }
}

/// What a batch's records have together.
#[derive(Clone, Copy, Default)]
struct Sizes {
    bytes: usize,
    fields: usize,
    /// The bytes of the largest one.
    largest: usize,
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
fn validate(append: &Append) -> Result<Sizes, Error> {
    let invalid = |problem: String| Error::new(ErrorKind::Invalid, problem);
    let mut sizes = Sizes::default();
    for (index, record) in append.records.iter().enumerate() {
        record
            .validate_redriven()
            .map_err(|problem| invalid(format!("record {index} of the batch: {problem}")))?;
        let size = record.size();
        sizes.bytes += size;
        sizes.fields += record.fields.len();
        sizes.largest = sizes.largest.max(size);
    }
    let bytes = sizes.bytes + append.records.len() * KEY_FIELD.len();
    if bytes > limits::BATCH_BYTES {
        return Err(invalid(format!("the batch has {bytes} bytes and the limit is {}", limits::BATCH_BYTES)));
    }
    if append.sequence == 0 {
        return Err(invalid("sequences start at 1".into()));
    }
    Ok(sizes)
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

fn encode_packed(append: &Append, notified: &[u8]) -> Result<Option<ScriptCall<'static>>, Error> {
    let packs = append.format == StreamFormat::Packed;
    let Some(batch) = packs.then(|| batch::pack(&append.records)).flatten() else { return Ok(None) };
    let mut call = begin(&scripts::APPEND_PACKED, append, 3, batch.len() + notified.len())?;
    call.arg(append.records.len()).arg(&batch[..]).arg(notified);
    Ok(Some(call))
}

fn encode_plain(append: &Append, sizes: Sizes, notified: &[u8]) -> Result<ScriptCall<'static>, Error> {
    let records = append.records.len();
    let bytes = sizes.bytes + records * KEY_FIELD.len() + notified.len();
    let mut call = begin(&scripts::APPEND, append, sizes.fields + records + 2, bytes)?;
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
    if records > 0 {
        call.arg(sizes.largest + KEY_FIELD.len());
    }
    call.arg(notified);
    Ok(call)
}
