//! Measures memory, disk and restart time over many changes: `cargo run --release --example million [COUNT]`.
//!
//! One Raft node runs the real store and the real metadata, without HTTP or Redis. Each change has a request
//! id and alters a stream's settings. The node is restarted after the first tenth of them and after the last.
//! Memory is measured over the one life in between: a node that restarts within a process gets new threads,
//! and the allocator keeps what the old ones freed.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use rsc_consensus::{Config, Machine, MachineError, Node};
use rsc_core::{Command, Finding, Op, SettingsPatch, State, stored};
use rsc_protocol::{Incarnation, StreamName, Version};
use tokio::time::Instant;

#[global_allocator]
static ALLOCATOR: rsc_coordinator::Allocator = rsc_coordinator::Allocator;

const IN_FLIGHT: usize = 512;

#[derive(Default)]
struct Metadata(Mutex<State>);

impl Machine for Metadata {
    fn apply(&self, _: u64, command: &[u8]) -> Result<Bytes, MachineError> {
        self.0.lock().unwrap().apply(stored::decode(command)?).0?;
        Ok(Bytes::new())
    }

    fn snapshot(&self) -> Result<Bytes, MachineError> {
        Ok(stored::encode(Vec::new(), &*self.0.lock().unwrap())?.into())
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        *self.0.lock().unwrap() = stored::decode(snapshot)?;
        Ok(())
    }
}

async fn start(dir: &Path) -> Result<(Node, Arc<Metadata>)> {
    let metadata = Arc::<Metadata>::default();
    let node = Node::start(Config::new(1, "http://127.0.0.1:1", dir), metadata.clone()).await?;
    node.watch().wait_for(|status| status.leading.is_some()).await?;
    Ok((node, metadata))
}

async fn propose(node: &Node, op: Op) -> Result<()> {
    let command = Command { at_ms: 0, request_id: Some(uuid::Uuid::new_v4().to_string()), op };
    node.propose(stored::encode(Vec::new(), &command)?.into(), Instant::now() + Duration::from_secs(60))
        .await?;
    Ok(())
}

/// A file that the node removes meanwhile counts as empty.
fn bytes_in(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn resident_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let count: u64 = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse()).context("COUNT")?;
    let (dir, name, step) = (tempfile::tempdir()?, "orders".parse::<StreamName>()?, count / 10);
    let (mut node, mut metadata) = start(dir.path()).await?;
    propose(&node, Op::create_stream(name.clone(), &Default::default(), Default::default())?).await?;
    let finding = Finding::Synced { spec_version: Version(1), cuts: Default::default() };
    propose(&node, Op::Found { stream: name.clone(), incarnation: Incarnation(1), finding }).await?;

    println!("  changes  per second  memory KiB  disk KiB  restart ms");
    for done in (1..=10).map(|tenth| tenth * step) {
        let began = Instant::now();
        let change = |keep| {
            let settings = SettingsPatch { keep: Some(keep), ..Default::default() };
            propose(&node, Op::UpdateStream { stream: name.clone(), settings })
        };
        stream::iter(done - step..done).map(change).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        let (rate, memory) = (step as f64 / began.elapsed().as_secs_f64(), resident_kib()?);
        let (disk, mut restart) = (bytes_in(dir.path()) / 1024, "-".to_owned());
        if done == step || done == 10 * step {
            node.shutdown().await;
            drop((node, metadata));
            let began = Instant::now();
            (node, metadata) = start(dir.path()).await?;
            restart = began.elapsed().as_millis().to_string();
        }
        println!("{done:>9}  {rate:>10.0}  {memory:>10}  {disk:>8}  {restart:>10}");
        ensure!(metadata.0.lock().unwrap().version() == Version(done + 2), "changes were lost");
    }
    Ok(())
}
