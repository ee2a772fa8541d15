//! An application that uses only what the released SDK documents. `releases.py` compiles it, unchanged, against both
//! that SDK and today's.
//!
//! A record is the text `KEY NUMBER`. A writer prints each one that was acknowledged, and a reader each one that it
//! handles, after its own name. They run until SIGTERM, and exit with 1 at the first error.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io::Write;
use std::time::Duration;

use rsc::{Client, ClientBuilder, Message, Record};
use rsc_event_store::{Event, EventStore, Expected};
use rsc_toolkit::Toolkit;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const KEYS: u64 = 64;
const BATCH: usize = 20;
const PAUSE: Duration = Duration::from_millis(40);
const NAMESPACE: &str = "shop";

struct App {
    client: Client,
    /// The stream, category or toolkit name.
    subject: String,
    name: String,
    stop: watch::Receiver<bool>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [role, subject, name, last] = &arguments[..] else {
        return Err("usage: upgrade-client ROLE SUBJECT NAME (FIRST-NUMBER | GROUP)".into());
    };
    let (mut terminate, (stopping, stop)) = (signal(SignalKind::terminate())?, watch::channel(false));
    tokio::spawn(async move {
        terminate.recv().await;
        stopping.send_replace(true)
    });

    let mut builder = ClientBuilder::from_env()?.timeout(Duration::from_secs(60));
    if std::env::var_os("SEEDS_ONLY").is_some() {
        builder = builder.seeds_only();
    }
    let app = App { client: builder.connect().await?, subject: subject.clone(), name: name.clone(), stop };
    let done = match role.as_str() {
        "produce" => app.produce(last.parse()?).await,
        "consume" => app.consume(last, |_| ()).await,
        "reject" => app.consume(last, |message| message.dead_letter("rejected")).await,
        "append" => app.append(last.parse()?).await,
        "project" => app.project(last).await,
        "push" => app.push(last.parse()?).await,
        "mirror" => app.mirror().await,
        "ask" => app.ask(last.parse()?).await,
        "answer" => app.answer().await,
        _ => return Err(format!("there is no role `{role}`").into()),
    };
    done.inspect_err(|error| eprintln!("{error}"))
}

/// One write for each line, so that a file which several processes append to has the lines in the order of time.
fn report(name: &str, record: impl AsRef<[u8]>) -> Ready<std::result::Result<(), Infallible>> {
    let line = [name.as_bytes(), b" ", record.as_ref(), b"\n"].concat();
    std::io::stdout().write_all(&line).expect("the journal takes a line");
    ready(Ok(()))
}

impl App {
    /// The keys and records of this writer. A later run under the same name goes on with the same keys.
    fn records(&self, first: u64) -> impl Iterator<Item = (String, String)> {
        (first..).map(|number| {
            let key = format!("{}-{}", self.name, number % KEYS);
            (key.clone(), format!("{key} {number}"))
        })
    }

    async fn goes_on(&self) -> bool {
        sleep(PAUSE).await;
        !*self.stop.borrow()
    }

    fn stopped(&self) -> impl Future<Output = bool> + Send + 'static {
        let mut stop = self.stop.clone();
        async move { stop.wait_for(|&stop| stop).await.is_ok() }
    }

    async fn produce(&self, first: u64) -> Result {
        let (producer, mut records) = (self.client.producer(&self.subject).await?, self.records(first));
        while self.goes_on().await {
            let mut sent = Vec::new();
            for (key, record) in records.by_ref().take(BATCH) {
                sent.push((producer.enqueue(Record::new(record.clone()).with_key(key)).await?, record));
            }
            // Every outcome is awaited before a failure ends the run, so the journal lacks no acknowledged record.
            let mut failure = None;
            for (pending, record) in sent {
                match pending.await {
                    Ok(_) => report(&self.name, record).await?,
                    Err(error) => failure = Some(error),
                }
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(producer.close().await?)
    }

    async fn consume(&self, group: &str, handle: fn(&Message)) -> Result {
        let name = self.name.clone();
        let consumer = self.client.consumer(&self.subject, group).member_id(&name).parallelism(4);
        let consumer = consumer.shutdown_on(self.stopped()).on_data_loss(|loss| {
            eprintln!("{loss:?}");
            std::process::exit(1)
        });
        let handler = move |message: Message| {
            handle(&message);
            report(&name, message.payload())
        };
        Ok(consumer.run(handler).await?)
    }

    async fn append(&self, first: u64) -> Result {
        let store = EventStore::open(&self.client, &self.subject).await?;
        let (mut records, mut versions) = (self.records(first), HashMap::new());
        while self.goes_on().await {
            for (key, record) in records.by_ref().take(4) {
                let version = match versions.get(&key) {
                    Some(&version) => version,
                    None => store.stream_version(&key).await?,
                };
                let expected = if version == 0 { Expected::NoStream } else { Expected::Exact(version) };
                let appended = store.append(&key, expected, &[Event::new("Noted", record.clone())]).await?;
                versions.insert(key, appended.version);
                report(&self.name, record).await?;
            }
        }
        Ok(store.flush().await?)
    }

    async fn project(&self, projection: &str) -> Result {
        let (store, name) = (EventStore::open(&self.client, &self.subject).await?, self.name.clone());
        let projection = store.subscribe(projection).member_id(&name).shutdown_on(self.stopped());
        Ok(projection.run(move |event| report(&name, &event.payload)).await?)
    }

    /// Adds each record to a replicated list, and caches it under its key.
    async fn push(&self, first: u64) -> Result {
        let toolkit = Toolkit::new(&self.client, NAMESPACE)?;
        let list = toolkit.list::<String>(&self.subject).await?;
        let cache = toolkit.cache::<String, String>("latest", Duration::from_secs(3600)).await?;
        for (key, record) in self.records(first) {
            if !self.goes_on().await {
                break;
            }
            list.push_back(record.clone()).await?;
            cache.put(&key, &record).await?;
            report(&self.name, record).await?;
        }
        Ok(())
    }

    /// Reports a replicated list from its start, and then as it grows.
    async fn mirror(&self) -> Result {
        let list = Toolkit::new(&self.client, NAMESPACE)?.list::<String>(&self.subject).await?;
        let mut next = 0;
        while self.goes_on().await {
            while let Some(record) = list.get(next)? {
                report(&self.name, record.as_str()).await?;
                next += 1;
            }
        }
        Ok(())
    }

    async fn ask(&self, first: u64) -> Result {
        let requests =
            Toolkit::new(&self.client, NAMESPACE)?.requests::<String, String>(&self.subject).await?;
        let requests = requests.timeout(Duration::from_secs(60));
        for (_, record) in self.records(first) {
            if !self.goes_on().await {
                break;
            }
            report(&self.name, requests.one(&record).await?).await?;
        }
        Ok(())
    }

    async fn answer(&self) -> Result {
        let requests =
            Toolkit::new(&self.client, NAMESPACE)?.requests::<String, String>(&self.subject).await?;
        let name = self.name.clone();
        let echo = move |record: String| ready(report(&name, &record).into_inner().map(|()| record));
        let service = requests.serve(echo).await?;
        eprintln!("serving");
        self.stopped().await;
        service.stop().await;
        Ok(())
    }
}
