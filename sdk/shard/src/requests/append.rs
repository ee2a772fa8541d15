//! Appends a producer's batch.

use std::sync::Arc;

use rsc_protocol::shard::{Append, Appended};
use rsc_protocol::{EncodedRecord, KEY_FIELD, Record};
use rsc_redis::{Error, ErrorKind, ScriptCall};

use super::store::{Batch, refusal};
use crate::reply::parse;
use crate::scripts::{self, exact, text_or_empty};
use crate::shards::{Shards, on_shard};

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
            if append.sequence == 0 {
                return Err(Error::new(ErrorKind::Invalid, "sequences start at 1"));
            }
            let (incarnation, generation) = (exact(append.shard.incarnation.0)?, exact(append.generation.0)?);
            let sequence = exact(append.sequence)?;
            let batch = Batch {
                key: &append.shard.key,
                records: &append.records,
                format: append.format,
                min_replicas: append.min_replicas,
                nonce: (append.producer.0, sequence),
                scripts: [&scripts::APPEND, &scripts::APPEND_PACKED],
                head_bytes: 0,
            };
            let head = |call: &mut ScriptCall<'_>| {
                call.arg(incarnation).arg(generation).arg(format!("producer:{}", append.producer));
                call.arg(sequence).arg(text_or_empty(append.previous));
            };
            let (answer, _, replicated) = self.store(&batch, head).await?;
            let decision = match answer.as_str() {
                "late" => return Ok(Appended::Late),
                "gap" => Appended::Gap,
                "no-guard" => return Ok(Appended::NoGuard),
                "gone" => return Ok(Appended::Gone),
                other => match refusal(other) {
                    Some(refusal) => Appended::Refused(refusal),
                    None => Appended::Stored { first: parse(other)? },
                },
            };
            replicated.map(|()| decision)
        })
        .await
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
