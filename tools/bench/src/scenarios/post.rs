//! How fast `rscctl consume --post` drains a backlog into a local endpoint that answers at once.
//!
//! The baseline posts the same bodies from memory, with as many requests at once and no stream.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use rsc::Record;
use rsc::api::Create;
use rsc_testkit::Sandbox;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};
use crate::flow::Payload;
use crate::report::{Measure, Report};

const SHARDS: u32 = 4;
const PARALLELISM: usize = 8;
const KEYS: usize = 1000;
const TARGET: f64 = 10_000.0;
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, mut random) = (bench.env(Topology::default()).await?, fastrand::Rng::with_seed(1));
    let bodies =
        (0..bench.size(200, 50_000)).map(|number| Bytes::from(Payload::Json.generate(number, &mut random)));
    let bodies = Vec::from_iter(bodies);
    let stream = env.create_stream("first", with_shards(SHARDS)).await?;
    let producer = env.client.producer(&stream).await?;
    for (number, body) in bodies.iter().enumerate() {
        drop(producer.enqueue(Record::new(body.clone()).with_key((number % KEYS).to_string())).await?);
    }
    producer.close().await?;

    let ours = async || through_rscctl(&env, &stream, bodies.len()).await;
    let rounds = bench.interleave(3, ours, async || directly(&bodies).await).await?;
    let measure = |against| Measure::rate("`consume --post` to a local endpoint", "records/s", against);
    let against_target =
        measure("the target").target(1.0).of(rounds.iter().map(|&(ours, _)| (ours, TARGET)))?;
    Ok(Report::new(measure("an HTTP client with no stream").of(rounds)?).and(against_target))
}

async fn through_rscctl(env: &Environment, stream: &str, records: usize) -> Result<f64> {
    let program = std::env::current_exe()?.with_file_name("rscctl");
    ensure!(program.is_file(), "this scenario needs {}; build it with `-p rscctl`", program.display());
    let (group, mut endpoint, sandbox) = (env.stream(), Endpoint::start(records).await?, Sandbox::new()?);
    env.client.admin().create_group(stream, &group, Create::default()).await?;
    let mut command = Command::new(program);
    command.args(["consume", stream, "--group", &group, "--post", &endpoint.url]).envs(env.variables());
    command.args(["--parallelism", &PARALLELISM.to_string()]);
    let rscctl = sandbox.spawn("rscctl", command)?;
    let rate = endpoint.rate().await.with_context(|| rscctl.log_tail())?;
    ensure!(rscctl.terminate().await?.success(), "rscctl failed: {}", rscctl.log_tail());
    let lag = env.client.admin().group_shards(stream, &group).await?.total_lag;
    ensure!(lag == Some(0), "the endpoint got repeats, and the group's lag is {lag:?}");
    Ok(rate)
}

async fn directly(bodies: &[Bytes]) -> Result<f64> {
    let mut endpoint = Endpoint::start(bodies.len()).await?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let senders = bodies.chunks(bodies.len().div_ceil(SHARDS as usize * PARALLELISM)).map(|bodies| {
        let (client, url, bodies) = (client.clone(), reqwest::Url::parse(&endpoint.url), bodies.to_vec());
        tokio::spawn(async move {
            let url = url?;
            for body in bodies {
                client.post(url.clone()).body(body).send().await?.error_for_status()?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(senders).await?.into_iter().collect::<Result<()>>()?;
    endpoint.rate().await
}

struct Endpoint {
    url: String,
    records: usize,
    /// When the first and the last record came.
    times: mpsc::UnboundedReceiver<Instant>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Endpoint {
    async fn start(records: usize) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (url, count) = (format!("http://{}/", listener.local_addr()?), Arc::new(AtomicUsize::new(0)));
        let (sender, times) = mpsc::unbounded_channel();
        let handler = async move |body: Bytes| {
            let is_whole = Payload::Json.number_in(&body).is_some();
            if is_whole && [1, records].contains(&(count.fetch_add(1, Ordering::Relaxed) + 1)) {
                let _ = sender.send(Instant::now());
            }
        };
        let routes = axum::Router::new().route("/", axum::routing::post(handler));
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { url, records, times, _server: server })
    }

    /// Waits for the last record.
    async fn rate(&mut self) -> Result<f64> {
        let mut next = async || tokio::time::timeout(PATIENCE, self.times.recv()).await.ok().flatten();
        let (first, last) =
            next().await.zip(next().await).context("the endpoint did not get every record")?;
        Ok((self.records - 1) as f64 / (last - first).as_secs_f64())
    }
}
