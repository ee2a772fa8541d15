//! Records with skewed keys, and a way to send records at a steady rate.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use rsc::{Producer, Record};
use tokio::time::sleep;

use crate::bench::Bench;
use crate::flow::{Load, Payload};

const PERIOD: Duration = Duration::from_millis(5);

/// The records of `--records`, or else `count` generated ones, with a name for them.
pub(super) fn skewed_records(bench: &Bench, count: usize) -> Result<(Vec<Record>, String)> {
    if let Some((file, key_field)) = bench.options.records.as_ref().zip(bench.options.key_field.as_ref()) {
        let load = Load::from_file(file, key_field)?;
        let name = format!("`{}`", file.file_name().unwrap_or_default().display());
        return Ok(((0..load.records).map(|number| load.record(number)).collect(), name));
    }
    // 220 keys, of which the busiest has 5.5 % of the records.
    let (load, mut random) = (Load::new(count, Payload::Json), fastrand::Rng::with_seed(1));
    let record =
        |number| load.record(number).with_key(format!("key-{}", (4.0 * 56_f64.powf(random.f64())) as usize));
    Ok(((0..count).map(record).collect(), "skewed keys".to_owned()))
}

/// Sends `rate` records a second until `end` has its result. Returns how many, once they are stored, and that result.
pub(super) async fn send_steadily<T>(
    producer: &Producer,
    records: &mut impl Iterator<Item = Record>,
    rate: u32,
    end: impl Future<Output = T>,
) -> Result<(usize, T)> {
    let (began, mut sent, mut end) = (Instant::now(), 0, pin!(end));
    loop {
        let due = (began.elapsed().as_secs_f64() * f64::from(rate)) as usize;
        for record in records.take(due - sent) {
            drop(producer.enqueue(record).await?);
        }
        sent = due;
        tokio::select! {
            result = &mut end => return Ok(producer.flush().await.map(|()| (sent, result))?),
            () = sleep(PERIOD) => {}
        }
    }
}
