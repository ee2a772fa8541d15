//! The demo's records: where they come from, and how they are read back.
//!
//! Each is sent with its line number in a second field. That tells two equal lines from one stored twice.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rsc::{PAYLOAD_FIELD, Record};
use rsc_protocol::KEY_FIELD;
use rsc_testkit::Redis;
use serde::Deserialize;

use crate::input::{self, Input, Item, Syntax};
use crate::limits::{DEMO_BYTES, DEMO_PAGE, DEMO_RECORDS, DEMO_SAMPLE_RECORDS};
use crate::terminal::count;

const LINE_FIELD: &str = "line";

/// A record as it was sent, stored or handled.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Row {
    pub(super) line: u64,
    pub(super) key: Bytes,
    pub(super) payload: Bytes,
}

impl Row {
    pub(super) fn of(record: &Record) -> Option<Self> {
        let line = str::from_utf8(record.field(LINE_FIELD)?).ok()?.parse().ok()?;
        Some(Self { line, key: record.key.clone()?, payload: record.field(PAYLOAD_FIELD)?.clone() })
    }

    pub(super) fn to_record(&self) -> Record {
        Record::new(self.payload.clone())
            .with_key(self.key.clone())
            .with_field(LINE_FIELD, self.line.to_string())
    }
}

/// Reads and checks the whole file.
pub(super) fn from_file(path: &Path, syntax: &Syntax, key_field: String) -> Result<Vec<Row>> {
    let mut input = Input::keyed(input::open(Some(path))?.0, syntax, Some(key_field));
    let (mut rows, mut bytes, mut batch) = (Vec::new(), 0, Vec::new());
    loop {
        input.read_batch(&mut batch).map_err(|bad| anyhow!("{path:?}, {bad}"))?;
        if batch.is_empty() {
            ensure!(!rows.is_empty(), "{path:?} holds no record");
            return Ok(rows);
        }
        for Item { place, record } in batch.drain(..) {
            let payload = record.field(PAYLOAD_FIELD).cloned().unwrap_or_default();
            bytes += payload.len();
            let row = Row { line: place.first, key: record.key.unwrap_or_default(), payload };
            row.to_record().validate().with_context(|| format!("{path:?}, {place}"))?;
            rows.push(row);
        }
        ensure!(
            rows.len() <= DEMO_RECORDS && bytes <= DEMO_BYTES,
            "the demo checks in memory, and takes at most {} or {} MiB; cut {path:?} short with `head`",
            count(DEMO_RECORDS, "record"),
            DEMO_BYTES >> 20,
        );
    }
}

/// Orders from a few hundred customers, some far busier than others.
pub(super) fn sample_orders() -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(1);
    let order = |line| {
        let busiest = random.u32(1..=300);
        let customer = format!("customer-{}", random.u32(1..=busiest));
        let payload =
            serde_json::json!({ "order": line, "customer": customer, "cents": random.u32(100..50_000) });
        Row { line, key: customer.into(), payload: payload.to_string().into() }
    };
    (1..=DEMO_SAMPLE_RECORDS).map(order).collect()
}

/// Every entry of every stream in Redis, found without asking the coordinator.
pub(super) async fn stored_in(redis: &Redis) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for key in redis.call::<Vec<String>>(&["KEYS", "*"]).await? {
        if redis.call::<String>(&["TYPE", &key]).await? != "stream" {
            continue;
        }
        let mut start = String::from("-");
        loop {
            let page: Vec<(String, std::collections::HashMap<String, Bytes>)> =
                redis.call(&["XRANGE", &key, &start, "+", "COUNT", &DEMO_PAGE.to_string()]).await?;
            let Some((last, _)) = page.last() else { break };
            start = format!("({last}");
            for (id, mut fields) in page {
                let mut row = || {
                    let line = str::from_utf8(fields.get(LINE_FIELD)?).ok()?.parse().ok()?;
                    Some(Row { line, key: fields.remove(KEY_FIELD)?, payload: fields.remove(PAYLOAD_FIELD)? })
                };
                rows.push(
                    row().with_context(|| format!("entry {id} of {key} is not a record that was sent"))?,
                );
            }
        }
    }
    Ok(rows)
}

/// Follows the file that all consumers append to. Its order is the order in which records were handled.
pub(super) struct Journal {
    reader: BufReader<File>,
    unfinished: Vec<u8>,
}

impl Journal {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self { reader: BufReader::new(File::open(path)?), unfinished: Vec::new() })
    }

    /// The next handled record and its shard, if there is one yet.
    pub(super) fn next(&mut self) -> Result<Option<(u32, Row)>> {
        self.reader.read_until(b'\n', &mut self.unfinished)?;
        if !self.unfinished.ends_with(b"\n") {
            return Ok(None);
        }
        let parsed = parse(&std::mem::take(&mut self.unfinished));
        parsed.map(Some).context("a consumer printed a line that is not a record that was sent")
    }
}

fn parse(line: &[u8]) -> Result<(u32, Row)> {
    #[derive(Deserialize)]
    struct Printed {
        shard: u32,
        key: String,
        fields: Fields,
    }
    #[derive(Deserialize)]
    struct Fields {
        payload: String,
        line: String,
    }

    // SIGKILL can cut a write short, and then another consumer's line follows the fragment. The partial record was not
    // acknowledged, so it must come again. This text cannot occur within a JSON string.
    const OPENING: &[u8] = br#"{"shard":"#;
    let Printed { shard, key, fields } = serde_json::from_slice(line).or_else(|_| {
        let start = line.windows(OPENING.len()).rposition(|window| window == OPENING).unwrap_or(0);
        serde_json::from_slice(&line[start..])
    })?;
    Ok((shard, Row { line: fields.line.parse()?, key: key.into(), payload: fields.payload.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stump_of_a_killed_consumers_line_is_not_counted_as_handled() {
        let whole = r#"{"shard":2,"id":"1-0","key":"k","fields":{"payload":"{\"shard\":1}","line":"7"}}"#;
        let other = whole.replace('7', "8");
        for cut in 0..=other.len() {
            let (shard, row) = parse(format!("{}{whole}\n", &other[..cut]).as_bytes()).unwrap();
            assert_eq!((shard, row.line), (2, 7));
        }
    }
}
