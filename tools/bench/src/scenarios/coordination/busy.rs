//! Whether the leader stays leader while other work takes every core. etcd runs beside it, under the same load.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::etcd::Etcd;
use super::{PauseToggle, millis, three_nodes};
use crate::bench::Bench;
use crate::report::{Measure, Report, quantile};

const SPINNERS_PER_CORE: usize = 2;
const BETWEEN_WRITES: Duration = Duration::from_millis(20);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, etcd) = tokio::try_join!(three_nodes(bench), Etcd::start())?;
    let (time, admin) = (Duration::from_millis(bench.size(200, 20_000) as u64), env.client.admin());
    let mut toggle = PauseToggle::new(&env).await?;
    let etcd_before = etcd.settled().await?;
    let channel = etcd.nodes[etcd_before.leader].channel().await?;
    let term_before = admin.cluster().await?.term;

    let stop = CancellationToken::new();
    let spinning = stop.clone().drop_guard();
    for _ in 0..std::thread::available_parallelism()?.get() * SPINNERS_PER_CORE {
        let stop = stop.clone();
        std::thread::spawn(move || {
            while !stop.is_cancelled() {
                std::hint::black_box((0..100_000u64).map(std::hint::black_box).sum::<u64>());
            }
        });
    }
    let put = async || rsc_testkit::retry("etcd to take a put", || channel.put(0)).await;
    let round = tokio::try_join!(p99(time, async || toggle.toggle().await), p99(time, put))?;
    drop(spinning);

    let elections = admin.cluster().await?.term - term_before;
    let etcd_elections = etcd.settled().await?.term - etcd_before.term;
    let write = Measure::cost(
        "A metadata write with every core busy, p99",
        "ms",
        format!("{} on its defaults", etcd.name),
    );
    Ok(Report::new(write.of([round])?)
        .figure(
            format!("Elections in {:.0} s with every core busy", time.as_secs_f64()),
            elections as f64,
            "",
        )
        .at_most(0.0)
        .figure("The same for etcd", etcd_elections as f64, ""))
}

async fn p99(time: Duration, mut write: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || began.elapsed() < time {
        let start = Instant::now();
        write().await?;
        times.push(millis(start.elapsed()));
        sleep(BETWEEN_WRITES).await;
    }
    Ok(quantile(times, 0.99))
}
