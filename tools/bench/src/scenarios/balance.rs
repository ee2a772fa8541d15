//! How evenly members share a steady load of skewed keys when one of them has half the speed, and whether it then stays put.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc::api::Create;
use rsc::{GroupOrder, Message, Record};
use rsc_protocol::shard_for_key;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::steady::{send_steadily, skewed_records};
use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};
use crate::report::{Measure, Report};

const GROUP: &str = "bench";
/// How often each member's handler sleeps for a record.
const SLOWNESS: [usize; 4] = [2, 1, 1, 1];
const SLEEP: Duration = Duration::from_millis(4);
/// Records a second. At best they keep each member about two thirds busy.
const RATE: u32 = 450;
const CASES: [(GroupOrder, u32); 2] = [(GroupOrder::Shard, 12), (GroupOrder::Key, 4)];

/// A record that was handled: when, by which member, and its key.
type Handled = (Instant, usize, Option<bytes::Bytes>);

struct Outcome {
    /// The busiest member's work and the best possible, in sleeps a second: at first, and at the end.
    peaks: [(f64, f64); 2],
    /// The moves while it could settle, and afterwards.
    moves: [u64; 2],
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (records, name) = skewed_records(bench, 20_000)?;
    let env = bench.env(Topology::default()).await?;
    let times = [bench.pick(1, 40), bench.size(1, 15)].map(|seconds| Duration::from_secs(seconds as u64));
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds(1) {
        rounds.push(try_join_all(CASES.map(|case| round(&env, case, &records, times))).await?);
        env.clear().await?;
    }
    let mut report = Report { comparisons: Vec::new(), figures: Vec::new() };
    for (at, (order, shards)) in CASES.into_iter().enumerate() {
        let order = if order == GroupOrder::Key { "key" } else { "shard" };
        let outcomes = || rounds.iter().map(|round| &round[at]);
        let measure = |what| Measure::cost(what, "sleeps/s", "the best possible");
        let what = format!(
            "The busiest of 4 members, one at half speed, on {shards} shards of {name}, ordered by {order}"
        );
        let most_moves = |phase: usize| outcomes().map(|it| it.moves[phase]).max().unwrap_or(0) as f64;
        report = report
            .and(measure(what).target(1.0 / 1.15).of(outcomes().map(|it| it.peaks[1]))?)
            .and(measure("The same before any move".into()).of(outcomes().map(|it| it.peaks[0]))?)
            .figure(format!("Moves to get there, ordered by {order}"), most_moves(0), "moves")
            .figure(format!("Moves afterwards, ordered by {order}"), most_moves(1), "moves")
            .at_most(0.0);
    }
    Ok(report)
}

async fn round(
    env: &Environment,
    (order, shards): (GroupOrder, u32),
    records: &[Record],
    [settling, steady]: [Duration; 2],
) -> Result<Outcome> {
    let stream = env.create_stream(GROUP, Create { order: Some(order), ..with_shards(shards) }).await?;
    let (handled, stop) = (Arc::new(Mutex::new(Vec::<Handled>::new())), CancellationToken::new());
    let mut members = JoinSet::new();
    for (member, slowness) in SLOWNESS.into_iter().enumerate() {
        let consumer =
            env.connect().await?.consumer(&stream, GROUP).shutdown_on(stop.clone().cancelled_owned());
        let handled = handled.clone();
        members.spawn(consumer.run(move |message: Message| {
            let handled = handled.clone();
            async move {
                for _ in 0..slowness {
                    sleep(SLEEP).await;
                }
                handled.lock().expect("no holder panics").push((
                    Instant::now(),
                    member,
                    message.key().cloned(),
                ));
                anyhow::Ok(())
            }
        }));
    }
    super::coordination::until_stable(env, &stream, GROUP, SLOWNESS.len()).await?;

    let (producer, mut records) = (env.client.producer(&stream).await?, records.iter().cycle().cloned());
    let moves = async || anyhow::Ok(env.client.admin().group(&stream, GROUP).await?.balance_moves);
    let began = Instant::now();
    let mut sent = send_steadily(&producer, &mut records, RATE, sleep(settling)).await?.0;
    let (settled, early_moves) = (Instant::now(), moves().await?);
    sent += send_steadily(&producer, &mut records, RATE, sleep(steady)).await?.0;
    let late_moves = moves().await? - early_moves;
    rsc_testkit::retry("every record to be handled once", || async {
        let count = handled.lock().expect("no holder panics").len();
        ensure!(count == sent, "{count} of {sent} were");
        Ok(())
    })
    .await?;
    let ended = Instant::now();
    if ended > settled + steady + Duration::from_secs(2) {
        eprintln!("warning: the members could not keep up, so the figures say little; is the machine busy?");
    }
    stop.cancel();
    members.join_all().await.into_iter().collect::<rsc::Result<()>>()?;

    let handled = handled.lock().expect("no holder panics");
    let peaks = [began..began + Duration::from_secs(8), settled..ended].map(|span| {
        let within = Vec::from_iter(handled.iter().filter(|it| span.contains(&it.0)));
        let seconds = (span.end - span.start).as_secs_f64();
        (peak(&within) / seconds, best(&within, order, shards) / seconds)
    });
    Ok(Outcome { peaks, moves: [early_moves, late_moves] })
}

/// The sleeps of the busiest member.
fn peak(handled: &[&Handled]) -> f64 {
    let sleeps = |member: usize| SLOWNESS[member] * handled.iter().filter(|it| it.1 == member).count();
    (0..SLOWNESS.len()).map(sleeps).max().unwrap_or(0) as f64
}

/// The fewest that it could have had for the same records. Ordered by key, that is taken to be an exactly even split.
fn best(handled: &[&Handled], order: GroupOrder, shards: u32) -> f64 {
    let Some(count) = NonZeroU32::new(shards).filter(|_| order == GroupOrder::Shard) else {
        return handled.len() as f64 / SLOWNESS.iter().map(|&it| 1.0 / it as f64).sum::<f64>();
    };
    let mut records = vec![0; shards as usize];
    handled
        .iter()
        .for_each(|it| records[shard_for_key(it.2.as_deref().unwrap_or_default(), count).0 as usize] += 1);
    records.sort_unstable();
    let sizes = Vec::from_iter(1..=handled.len());
    sizes.partition_point(|&most| !fit(&records, SLOWNESS.map(|slowness| most / slowness))) as f64 + 1.0
}

/// Whether members that have room for so many records can take these shards.
fn fit(shards: &[usize], room: [usize; 4]) -> bool {
    let Some((&shard, rest)) = shards.split_last() else { return true };
    shards.iter().sum::<usize>() <= room.iter().sum()
        && (0..room.len()).filter(|&at| room[at] >= shard && !room[..at].contains(&room[at])).any(|at| {
            let mut room = room;
            room[at] -= shard;
            fit(rest, room)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_fit_only_whole() {
        assert!(fit(&[2, 2, 2, 3, 3], [0, 6, 6, 0]));
        assert!(!fit(&[2, 2, 2, 3, 3], [1, 5, 5, 1]));
    }
}
