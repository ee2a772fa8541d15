//! One run: start, inject faults, heal, drain, list what Redis holds, and remove everything.
//!
//! However it ends, what happened until then is a history that can be judged.

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use rsc_testkit::Power;
use tokio_util::sync::CancellationToken;

use crate::faults::{Fault, Need};
use crate::history::{Header, History, Kind, Role};
use crate::input::{self, Input};
use crate::limits::CONVERGE_TICKS;
use crate::options::Options;
use crate::schedule::Schedule;
use crate::world::{LiveHistory, Network, World, WorldConfig, find_libfaketime};

/// A history, and each process's log by name.
pub(crate) type Recording = (History, Vec<(String, String)>);

pub(crate) fn record(options: &Options, seed: u64, interrupt: &CancellationToken) -> Result<Recording> {
    // Namespaces belong to threads. A thread for each run gives each its own, and keeps the caller out of them.
    let run = || {
        let network = Network::enter()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(record_in(network, options, seed, interrupt))
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|_| Err(anyhow!("the harness panicked")))
}

async fn record_in(
    network: Option<Network>,
    options: &Options,
    seed: u64,
    interrupt: &CancellationToken,
) -> Result<Recording> {
    let namespaces = network.is_some();
    if !namespaces {
        eprintln!(
            "Without root: running process faults only, on loopback. No partition, packet loss or clock jump."
        );
    }
    let faults = options.faults(namespaces, seed)?;
    let input = options.input()?;
    let lines = input.as_ref().map(Input::load).transpose()?.map_or(0, |lines| lines.len());
    let needed = |need| faults.iter().any(|fault| fault.needs.contains(&need));
    let config = WorldConfig {
        seed,
        nodes: options.nodes,
        topology: options.redis,
        replicas: options.replicas.into(),
        min_replicas: options.min_replicas()?,
        format: options.format,
        load: options.load.checked()?,
        redis_server: options.redis_server().map(String::from),
        clients: options.clients.clone(),
        coordinator: options.coordinator.clone(),
        network,
        libfaketime: needed(Need::Libfaketime).then(find_libfaketime).transpose()?,
        power: needed(Need::Power).then(Power::new).transpose()?,
        input,
    };
    let header =
        Header { seed, command: options.command(seed), namespaces, required: options.required(&faults) };
    eprintln!("{}", header.command);

    let interrupted = || anyhow!("it was interrupted");
    let world = interrupt.run_until_cancelled(World::start(config)).await.ok_or_else(interrupted)??;
    let result = tokio::select! {
        result = exercise(&world, options, &faults, &header, lines) => result,
        Err(error) = world.record_ticks() => Err(error),
        () = interrupt.cancelled() => Err(interrupted()),
    };
    if let Err(error) = result.and(world.record_crashes()) {
        world.journal.record(Kind::Aborted { why: format!("{error:#}") });
    }
    let (history, logs) = world.end()?;
    Ok((History::new(header, history.events), logs))
}

async fn exercise(
    world: &World,
    options: &Options,
    faults: &[&'static Fault],
    header: &Header,
    lines: usize,
) -> Result<()> {
    let workloads = options.workloads();
    for workload in &workloads {
        (workload.start)(world).await?;
    }
    world.settle(false).await?;
    world.ensure_multiplexed().await?;
    Schedule::new(world, faults, header.seed).run(options.time, &header.required).await?;

    eprintln!("Healed; draining.");
    world.heal().await?;
    world.settle(false).await?;
    finish_input(world, lines).await?;
    // If the work never comes, the checkers say so.
    let _ = world
        .within(CONVERGE_TICKS, "work", |history| workloads.iter().all(|it| (it.is_enough)(history)))
        .await;
    let stop = async |consumers: bool| {
        let clients = world.clients(|role| matches!(role, Role::Consumer { .. }) == consumers);
        try_join_all(clients.iter().map(|client| world.terminate(client))).await
    };
    stop(false).await?;
    if lines > 0 {
        let stored =
            input::sends(&world.history()?.index).take(lines).filter(|it| it.stored.is_some()).count();
        eprintln!("Of the input's {lines} lines, {stored} were acknowledged.");
    }
    for finish in workloads.iter().filter_map(|workload| workload.finish) {
        finish(world).await?;
    }
    // What Redis holds is worth knowing above all when a group is stuck.
    let drained = world.settle(true).await;
    let streams = world.history()?.index.one_group_of_each_stream();
    for (number, stream, group) in streams {
        world.list(number, &stream, &group).await?;
    }
    drained.and(stop(true).await).map(drop)
}

/// Waits until each line of the input has been sent once.
async fn finish_input(world: &World, lines: usize) -> Result<()> {
    let sent = |history: &LiveHistory| input::sends(&history.index).count();
    loop {
        let before = sent(&*world.history()?);
        if before >= lines {
            return Ok(());
        }
        world.until("the input to go on", |history| sent(history) > before).await?;
    }
}
