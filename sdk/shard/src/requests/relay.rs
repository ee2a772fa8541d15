//! Appends records that follow their sources' marks.

use std::fmt::Write;

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Mark, Relay, RelayOutcome, RelayPart, Relayed, SourceId};
use rsc_redis::{Error, ErrorKind, ScriptCall};

use super::store::{Batch, refusal};
use crate::limits::RELAY_PARTS;
use crate::reply::parse;
use crate::scripts::{self, exact};
use crate::shards::{Shards, on_shard};
use crate::source_format::{MarkText, take_mark};

impl Shards {
    /// Stores records if they follow their sources' marks. After an error they may be stored, which a repeat or a request
    /// without records tells.
    pub async fn relay(&self, relay: &Relay) -> Result<Relayed, Error> {
        on_shard(&relay.shard.key, async {
            validate(relay)?;
            let (incarnation, generation) = (exact(relay.shard.incarnation.0)?, exact(relay.generation.0)?);
            let (parts, last) = (parts_text(relay), relay.parts[0].through);
            let batch = Batch {
                key: &relay.shard.key,
                records: &relay.records,
                format: relay.format,
                min_replicas: relay.min_replicas,
                nonce: (last.token, last.number),
                scripts: [&scripts::RELAY, &scripts::RELAY_PACKED],
                head_bytes: parts.len(),
            };
            let head = |call: &mut ScriptCall<'_>| {
                call.arg(incarnation).arg(generation).arg(relay.holder).arg(&parts).arg("");
            };
            let (answer, marks, replicated) = self.store(&batch, head).await?;
            let outcome = match answer.as_str() {
                "open" => RelayOutcome::Open,
                "fenced" => RelayOutcome::Fenced,
                "no-guard" => RelayOutcome::NoGuard,
                "gone" => RelayOutcome::Gone,
                other => match refusal(other) {
                    Some(refusal) => RelayOutcome::Refused(refusal),
                    None => parse::<EntryId>(other).map(|_| RelayOutcome::Stored)?,
                },
            };
            let marks = match outcome {
                RelayOutcome::Stored => relay.parts.iter().map(|part| part.through).collect(),
                _ if marks.is_empty() => {
                    return Ok(Relayed { outcome, marks: vec![Mark::default(); relay.parts.len()] });
                }
                _ => marks.each(take_mark)?,
            };
            replicated.map(|()| Relayed { outcome, marks })
        })
        .await
    }
}

fn validate(Relay { parts, records, .. }: &Relay) -> Result<(), Error> {
    let problem = if !(1..=RELAY_PARTS).contains(&parts.len()) {
        format!("a relay names 1 to {RELAY_PARTS} sources, not {}", parts.len())
    } else if !records.is_empty() && parts.iter().any(|part| part.through.number < part.first) {
        "a source's last number is below its first".into()
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Invalid, problem))
}

fn parts_text(relay: &Relay) -> String {
    let mut text = String::with_capacity(96 * relay.parts.len());
    for &RelayPart { source, after, first, through } in &relay.parts {
        _ = match source {
            SourceId::Bucket(bucket) => write!(text, "relay:{bucket}"),
            SourceId::Routed(source) => write!(text, "mark:{}:{source:016x}", relay.generation),
        };
        _ = write!(text, " {after} {first} {} ", MarkText(through));
    }
    text
}
