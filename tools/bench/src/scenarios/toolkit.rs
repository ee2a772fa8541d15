//! The toolkit beside `GET` and plain Pub/Sub. The two ends of an exchange share no connection, on either side.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection, PubSub};
use rsc_toolkit::{Event, Toolkit};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::report::{Measure, Report, quantile};
use crate::usage::resident_megabytes;

const ROUNDS: usize = 7;
const KEYS: usize = 1000;
/// Messages in one pipeline of the baseline.
const PIPELINE: usize = 500;
/// Messages that a publisher may be ahead, on either side. Further ahead, Redis would drop the subscriber.
const AHEAD: usize = 20 * PIPELINE;

/// About 100 bytes of JSON.
#[derive(Serialize, Deserialize)]
struct Note {
    number: usize,
    text: String,
}

impl Event for Note {
    const NAME: &'static str = "note";
}

fn note(number: usize) -> Note {
    Note { number, text: "x".repeat(74) }
}

fn json(number: usize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&note(number))?)
}

/// An environment and two toolkits that share no connection, as two processes would have.
async fn two_processes(bench: &Bench) -> Result<(Environment, Toolkit, Toolkit)> {
    let env = bench.env(Topology::default()).await?;
    let url = env.redis_url()?;
    let (near, far) = tokio::try_join!(Toolkit::connect(url, "bench"), Toolkit::connect(url, "bench"))?;
    Ok((env, near, far))
}

/// One Pub/Sub channel, with a connection to publish on and another that has subscribed.
struct Channel {
    name: String,
    publisher: MultiplexedConnection,
    subscriber: PubSub,
}

impl Channel {
    async fn open(env: &Environment) -> Result<Self> {
        let (name, publisher) = (env.key(), env.redis.connection(0).await?);
        let mut subscriber = redis::Client::open(env.redis_url()?)?.get_async_pubsub().await?;
        subscriber.subscribe(&name).await?;
        Ok(Self { name, publisher, subscriber })
    }
}

async fn publish(connection: &mut MultiplexedConnection, channel: &str, number: usize) -> Result<()> {
    Ok(redis::cmd("PUBLISH").arg(channel).arg(json(number)?).exec_async(connection).await?)
}

async fn receive(subscriber: &mut PubSub) -> Result<usize> {
    let message = subscriber.on_message().next().await.context("Redis dropped the subscriber")?;
    Ok(serde_json::from_slice::<Note>(message.get_payload_bytes())?.number)
}

/// Runs on a worker of the runtime, as a service's code does. The main thread would add a hop to every wake-up.
pub(super) async fn on_a_worker<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    AbortOnDropHandle::new(tokio::spawn(work)).await?
}

/// The time of one exchange in microseconds: until `receive` has `number`, which `send` sends.
async fn exchange(
    number: usize,
    send: impl Future<Output = Result<()>>,
    receive: impl Future<Output = Result<usize>>,
) -> Result<f64> {
    let began = Instant::now();
    let ((), (got, took)) = tokio::try_join!(send, async { Ok((receive.await?, began.elapsed())) })?;
    ensure!(got == number, "{got} came in place of {number}");
    Ok(took.as_secs_f64() * 1e6)
}

/// Picks a quantile from a round of single times.
fn at(share: f64) -> impl Fn(&Vec<f64>) -> f64 {
    move |times| quantile(times.iter().copied(), share)
}

pub(crate) async fn local_read(bench: &Bench) -> Result<Report> {
    let (env, near, _) = two_processes(bench).await?;
    let (map, connection) = (near.map::<String, Note>("notes").await?, env.redis.connection(0).await?);
    let keys = Vec::from_iter((0..bench.pick(10, KEYS)).map(|number| format!("key-{number}")));
    for (number, key) in keys.iter().enumerate() {
        map.queue_insert(key.clone(), note(number))?;
        redis::cmd("SET").arg(key).arg(json(number)?).exec_async(&mut connection.clone()).await?;
    }
    map.flush().await?;
    let each = |reads: usize, began: Instant| began.elapsed().as_secs_f64() * 1e6 / reads as f64;
    let ours = async || {
        let (reads, began) = (bench.size(1000, 2_000_000), Instant::now());
        for (number, key) in keys.iter().enumerate().cycle().take(reads) {
            ensure!(map.get(black_box(key))?.is_some_and(|note| note.number == number), "{key} is wrong");
        }
        Ok(each(reads, began))
    };
    let baseline = async || {
        let (reads, keys, mut connection) = (bench.size(10, 3000), keys.clone(), connection.clone());
        on_a_worker(async move {
            let began = Instant::now();
            for key in keys.iter().cycle().take(reads) {
                black_box(redis::cmd("GET").arg(key).query_async::<Vec<u8>>(&mut connection).await?);
            }
            Ok(each(reads, began))
        })
        .await
    };
    let measure = Measure::cost("Read of a replicated map", "µs", env.redis.baseline("`GET`")).target(100.0);
    Ok(Report::new(bench.compare(measure, ROUNDS, ours, baseline).await?))
}

pub(crate) async fn change(bench: &Bench) -> Result<Report> {
    let ((env, near, far), count) = (two_processes(bench).await?, bench.size(20, 3000));
    let ours = async || {
        let name = env.key();
        let (map, mut changes) =
            (near.map::<usize, Note>(&name).await?, far.map::<usize, Note>(&name).await?.changes());
        on_a_worker(async move {
            let mut times = Vec::new();
            for number in 0..count {
                let write = async { Ok(map.insert(number % KEYS, note(number)).await.map(drop)?) };
                let hear =
                    async { Ok(changes.recv().await?.new_value()?.context("a key was removed")?.number) };
                times.push(exchange(number, write, hear).await?);
            }
            Ok(times)
        })
        .await
    };
    let baseline = async || {
        let Channel { name, mut publisher, mut subscriber } = Channel::open(&env).await?;
        on_a_worker(async move {
            let mut times = Vec::new();
            for number in 0..count {
                times.push(
                    exchange(number, publish(&mut publisher, &name, number), receive(&mut subscriber))
                        .await?,
                );
            }
            Ok(times)
        })
        .await
    };
    let rounds = bench.interleave(ROUNDS, ours, baseline).await?;
    let measure = |what| Measure::cost(what, "µs", env.redis.baseline("`PUBLISH` to a subscriber"));
    let median = measure("Change to another copy, median").target(1.0 / 3.0).by(&rounds, at(0.5))?;
    Ok(Report::new(median).and(measure("Change to another copy, p99").by(&rounds, at(0.99))?))
}

/// Messages a second, from the first send until the subscriber has them all. The publisher is given a receiver
/// of the count that has arrived, and the subscriber its sender.
async fn rate<P, S>(
    count: usize,
    ends: impl FnOnce(watch::Receiver<usize>, watch::Sender<usize>) -> (P, S),
) -> Result<f64>
where
    P: Future<Output = Result<()>> + Send + 'static,
    S: Future<Output = Result<()>> + Send + 'static,
{
    let (report, arrived) = watch::channel(0);
    let ((publisher, subscriber), began) = (ends(arrived, report), Instant::now());
    tokio::try_join!(on_a_worker(publisher), on_a_worker(subscriber))?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

pub(crate) async fn events(bench: &Bench) -> Result<Report> {
    let ((env, near, far), count) = (two_processes(bench).await?, bench.size(1, 400) * PIPELINE);
    let arrive = |report: &watch::Sender<usize>, number: usize, got: usize| {
        ensure!(got == number, "event {got} came in place of {number}");
        if number.is_multiple_of(PIPELINE) {
            report.send_replace(number);
        }
        Ok(())
    };
    let ours = async || {
        let (topic, mut notes) =
            (near.events("notes").await?, far.events("notes").await?.subscribe::<Note>().await?);
        rate(count, |mut arrived, report| {
            let publisher = async move {
                for first in (0..count).step_by(PIPELINE) {
                    arrived.wait_for(|arrived| arrived + AHEAD > first).await?;
                    for number in first..first + PIPELINE {
                        topic.enqueue(&note(number)).await?;
                    }
                }
                Ok(topic.flush().await?)
            };
            let subscriber = async move {
                for number in 0..count {
                    arrive(&report, number, notes.recv().await?.number)?;
                }
                Ok(())
            };
            (publisher, subscriber)
        })
        .await
    };
    let baseline = async || {
        let Channel { name, mut publisher, mut subscriber } = Channel::open(&env).await?;
        rate(count, |mut arrived, report| {
            let publisher = async move {
                for first in (0..count).step_by(PIPELINE) {
                    arrived.wait_for(|arrived| arrived + AHEAD > first).await?;
                    let mut pipeline = redis::Pipeline::with_capacity(PIPELINE);
                    for number in first..first + PIPELINE {
                        pipeline.cmd("PUBLISH").arg(&name).arg(json(number)?).ignore();
                    }
                    pipeline.exec_async(&mut publisher).await?;
                }
                Ok(())
            };
            let subscriber = async move {
                for number in 0..count {
                    arrive(&report, number, receive(&mut subscriber).await?)?;
                }
                Ok(())
            };
            (publisher, subscriber)
        })
        .await
    };
    let measure =
        Measure::rate("Batched events", "events/s", env.redis.baseline("pipelined `PUBLISH`")).target(0.5);
    Ok(Report::new(bench.compare(measure, ROUNDS, ours, baseline).await?))
}

pub(crate) async fn request(bench: &Bench) -> Result<Report> {
    let ((env, near, far), count) = (two_processes(bench).await?, bench.size(20, 1500));
    let ours = async |responders: usize| {
        let (name, mut services) = (env.key(), Vec::new());
        for _ in 0..responders {
            services.push(
                far.requests::<Note, Note>(&name)
                    .await?
                    .serve(async |note| Ok::<_, Infallible>(note))
                    .await?,
            );
        }
        let echo = near.requests::<Note, Note>(&name).await?.timeout(Duration::from_secs(60));
        on_a_worker(async move {
            let mut times = Vec::new();
            for number in 0..count {
                times.push(
                    exchange(number, async { Ok(()) }, async { Ok(echo.one(&note(number)).await?.number) })
                        .await?,
                );
            }
            Ok(times)
        })
        .await
    };
    let baseline = async || {
        let (mut there, mut back) = (Channel::open(&env).await?, Channel::open(&env).await?);
        let echo = on_a_worker(async move {
            for _ in 0..count {
                publish(&mut back.publisher, &back.name, receive(&mut there.subscriber).await?).await?;
            }
            Ok(())
        });
        let ask = on_a_worker(async move {
            let mut times = Vec::new();
            for number in 0..count {
                let ask = publish(&mut there.publisher, &there.name, number);
                times.push(exchange(number, ask, receive(&mut back.subscriber)).await?);
            }
            Ok(times)
        });
        Ok(tokio::try_join!(echo, ask)?.1)
    };
    let alone = bench.interleave(ROUNDS, async || ours(1).await, &baseline).await?;
    let rivals = bench.interleave(ROUNDS, async || ours(2).await, &baseline).await?;
    let measure = |what| Measure::cost(what, "µs", env.redis.baseline("a Pub/Sub round trip")).target(0.4);
    let competing = measure("Request that two workers compete for, median").by(&rivals, at(0.5))?;
    Ok(Report::new(measure("Request, median").by(&alone, at(0.5))?).and(competing))
}

pub(crate) async fn churn(bench: &Bench) -> Result<Report> {
    let ((env, near, far), batch) = (two_processes(bench).await?, bench.pick(20, KEYS));
    let (copy, mut notes) =
        (far.map::<usize, Note>("map").await?, far.events("notes").await?.subscribe::<Note>().await?);
    // Never read, like a listener whose owner has hung.
    let _stuck = copy.changes();
    let _service =
        far.requests::<Note, Note>("echo").await?.serve(async |note| Ok::<_, Infallible>(note)).await?;
    // The most that Redis had in use, and that we had. The kernel's peak could be an earlier scenario's.
    let mut half = async |steps: std::ops::Range<usize>| {
        let (mut redis, mut own) = (Vec::new(), Vec::new());
        for step in steps {
            let (map, topic) = (near.map::<usize, Note>("map").await?, near.events("notes").await?);
            let echo = near.requests::<Note, Note>("echo").await?.timeout(Duration::from_secs(60));
            let sent = Vec::from_iter((step * batch..(step + 1) * batch).map(note));
            for Note { number, .. } in &sent {
                map.queue_insert(number + batch, note(*number))?;
                map.queue_remove(number)?;
                topic.enqueue(&note(*number)).await?;
            }
            futures_util::future::try_join_all(sent.iter().map(|note| echo.one(note))).await?;
            tokio::try_join!(map.flush(), topic.flush(), copy.sync())?;
            for note in &sent {
                ensure!(notes.recv().await?.number == note.number, "event {} is missing", note.number);
            }
            ensure!(map.len() == batch, "the map has {} keys", map.len());
            redis.push(env.redis.sum("memory", "used_memory").await? / 1e6);
            own.push(resident_megabytes(std::process::id())?);
        }
        anyhow::Ok((quantile(redis, 1.0), quantile(own, 1.0)))
    };
    let steps = bench.size(2, 300);
    let (early, late) = (half(0..steps).await?, half(steps..2 * steps).await?);
    let measure = |what| Measure::cost(what, "MB", "the first half").target(0.85);
    Ok(Report::new(measure("Redis's peak in the second half of churn").of([(late.0, early.0)])?)
        .and(measure("The clients' peak in the second half of churn").of([(late.1, early.1)])?))
}
